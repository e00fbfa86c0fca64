"""One timed run of one system. Every side keeps time and calls a task solved by this file."""

import collections
import json
import sys
import time
from pathlib import Path


def stock_score(env, act, episodes=50):
    """The one evaluation that scores every side's policy."""
    total = 0.0
    for episode in range(episodes):
        obs, ends = env.reset(seed=10_000 + episode)[0], []
        while not any(ends):
            obs, reward, *ends, _ = env.step(act(obs))
            total += reward
    return float(total / episodes)


class Trial:
    """The job in the folder that the command line names."""

    def __init__(self):
        self.folder = Path(sys.argv[1])
        job = json.loads((self.folder / "job.json").read_text())
        self.env, self.kind, self.seed = job["env"], job["kind"], job["seed"]
        self.limit, self.target, self.settings = job["seconds"], job["target"], job["settings"]
        self.steps = job.get("steps")
        self._batches, self._result = collections.deque(), None

    def begin(self, envs):
        """Call just before the first step, with all set up and compiled."""
        self._least, self._began = max(100, envs), time.time()

    def over(self, steps, episodes, total):
        """Book a batch: all steps trained so far, and the number and total return of its episodes.

        The mean return is yimpala's: over the fewest recent batches that hold enough episodes.
        """
        batches, seconds = self._batches, time.time() - self._began
        batches.append((episodes, total))
        count = sum(number for number, _ in batches)
        while count - batches[0][0] >= self._least:
            count -= batches.popleft()[0]
        judged = self.target is not None and count >= self._least
        solved = judged and sum(total for _, total in batches) / count >= self.target
        if self._result is None and (solved or seconds >= self.limit):
            self.report(steps, seconds, solved)
        return self._result is not None

    def report(self, steps, seconds, solved):
        """The clock stops here."""
        self._result = {"steps": steps, "seconds": seconds, "solved": solved, "ended": time.time()}
        (self.folder / "result.json").write_text(json.dumps(self._result))

    def save(self, tensors):
        """Hand over a tanh MLP: each layer's matrix `[output, input]`, then its bias."""
        import numpy as np  # not before the clock stops, since a side may have no use for it

        np.savez(self.folder / "policy.npz", *map(np.asarray, tensors))

    def score(self, act):
        """Evaluate a policy that cannot be handed over. Call after the clock has stopped."""
        import gymnasium

        self._result["score"] = stock_score(gymnasium.make(self.env), act)
        (self.folder / "result.json").write_text(json.dumps(self._result))
