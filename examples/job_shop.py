"""A problem of your own, with a mask, a metric and a curriculum: `python examples/job_shop.py`.

One machine works through a list of jobs, each with a length and a deadline. The agent picks the
next job, and is paid for each that it finishes in time.
"""

import gymnasium
import numpy as np

import yimpala

MOST_JOBS = 8


class JobShop(gymnasium.Env):
    # For each job: whether it is waiting, its length, and the time left to its deadline.
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3, MOST_JOBS))
    action_space = gymnasium.spaces.Discrete(MOST_JOBS)

    def __init__(self, jobs=3):
        self.jobs = jobs

    def set_jobs(self, jobs):
        self.jobs = jobs

    def action_masks(self):
        return self.waiting

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waiting = self.np_random.permutation(MOST_JOBS) < self.jobs
        self.lengths = self.np_random.uniform(1, 3, MOST_JOBS) * self.waiting
        # The deadlines follow a hidden order, so all of them can be met.
        order = self.np_random.permutation(MOST_JOBS)
        self.time_left = np.empty(MOST_JOBS)
        self.time_left[order] = self.lengths[order].cumsum() + 1
        return self.observe(), {}

    def step(self, job):
        self.time_left -= self.lengths[job]
        self.waiting[job] = False
        on_time = self.time_left[job] >= 0
        return self.observe(), float(on_time), not self.waiting.any(), False, {"on_time": on_time}

    def observe(self):
        return np.float32([self.waiting, self.lengths, self.time_left]) * self.waiting


def curriculum(run):
    """One more job each time that nine in ten are on time."""
    metrics = run.metrics
    jobs = int(metrics["logged"].get("jobs", 3))  # what is logged survives a resume
    # Episodes of the last level stay in the means for a few updates.
    caught_up = (metrics["mean_length"] or 0) > jobs - 0.01
    if caught_up and metrics["info"]["on_time"] > 0.9:
        if jobs == MOST_JOBS:
            run.stop()
        else:
            run.call_envs("set_jobs", jobs + 1)
            run.log("jobs", jobs + 1)


if __name__ == "__main__":
    result = yimpala.train(
        JobShop, algo="ppo", action_mask=True, info="on_time:mean", on_update=curriculum, steps=1e6
    )
    score = yimpala.evaluate(result, JobShop, env_args={"jobs": MOST_JOBS})
    print(f"{score['info']['on_time']:.0%} of {MOST_JOBS} jobs are on time")

    env, policy = JobShop(MOST_JOBS), yimpala.load(result)
    obs, _ = env.reset(seed=0)
    print("It would start with job", policy.act(obs, env.action_masks()))
