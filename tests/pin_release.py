"""Makes a folder of fixtures with the installed yimpala: `python tests/pin_release.py FOLDER`.

Run it once for each release, with all extras. What it made is never made again or edited.
"""

import contextlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from gymnasium import spaces

import yimpala
from yimpala.cli import yimpala as command_line

SMALL = {"actors": 2, "batch_size": 256, "unroll": 16, "hidden": 8, "keep_checkpoints": 1}
GAME = {"env": "pinned_game:Duel", "steps": 1024}
# Each kind of stored thing once. The first release also has each algorithm on each space.
RUNS = {
    "best": {
        "env": "CartPole-v1",
        "steps": 2048,
        "eval_every": 1024,
        "eval_episodes": 2,
        "eval_env_args": {"max_episode_steps": 400},
        "note": "held out, and resumed",
    },
    "sync": {"env": "CartPole-v1", "steps": 4096, "mode": "sync"},
    "sac": {"env": "Pendulum-v1", "steps": 1024, "algo": "sac", "sample_size": 32},
    "recurrent": {"env": "CartPole-v1", "steps": 4096, "algo": "ppo", "recurrent": 4},
    "masked": {
        "env": "Taxi-v4",
        "steps": 1024,
        "action_mask": True,
        "info": "prob:mean",
        "hidden": 2,
    },
    "dqn": {"env": "CartPole-v1", "steps": 1024, "algo": "dqn", "sample_size": 32},
    "hindsight": {"env": "pinned_parts:Goal", "steps": 512, "hindsight": True, "sample_size": 32},
    "mixed": {"env": "pinned_parts:Mixed", "steps": 256, "images": "pixels"},
    "team-game": GAME | {"policies": "separate", "central_critic": True},
    "self-play-game": GAME | {"self_play": True, "eval_every": 256, "eval_episodes": 2},
}


def flags(command, path="yimpala"):
    """The options and arguments of each command."""
    found = {path: sorted(name for p in command.params for name in (*p.opts, *p.secondary_opts))}
    for name, below in getattr(command, "commands", {}).items():
        found |= flags(below, f"{path} {name}")
    return found


def signatures():
    """The name, kind and default of each parameter of all that is public."""
    public = {name: getattr(yimpala, name) for name in yimpala.__all__}
    for owner in (yimpala.Policy, yimpala.CompiledEnv, yimpala.RunHandle):
        public |= {f"{owner.__name__}.{n}": getattr(owner, n) for n in vars(owner) if n[0] != "_"}
    return {
        name: [
            [p.name, p.kind.name, repr(p.default)]
            for p in inspect.signature(thing).parameters.values()
        ]
        if inspect.isfunction(thing) or thing is yimpala.Result
        else []
        for name, thing in public.items()
    }


def observations(space):
    """The same twelve on every machine. Gymnasium's own sampling may change."""
    import pinned
    import pinned_parts

    rng = np.random.default_rng(0)
    for toy in (pinned.Nested, pinned.Grid, pinned_parts.Mixed, pinned_parts.Goal):
        if space == toy.observation_space:
            return [toy().reset(seed=seed)[0] for seed in range(12)]
    if isinstance(space, spaces.Discrete):
        return list(range(12))
    return list(rng.uniform(-1, 1, (12, *space.shape)).astype(np.float32))


def agent_of(run):
    """The one that stands for a game's."""
    return "player_1" if "pinned_game" in Path(run, "config.toml").read_text() else None


def numbers(action):
    """A Dict's parts are put in one row."""
    return np.asarray(np.hstack([*action.values()]) if type(action) is dict else action).tolist()


def behaviour(run, best=False):
    """What a policy does, and what it scores on one episode."""
    policy, values = yimpala.load(run, agent=agent_of(run), best=best), []
    seen = observations(policy.observation_space)
    mask = np.ones(policy.action_space.n) if policy._stored.network.head.masked else None
    with contextlib.suppress(yimpala.InputError):  # it has no critic
        values = [policy.episode().value(obs) for obs in seen]
    return {
        "actions": [numbers(policy.episode().act(obs, mask)) for obs in seen],
        "values": values,
        "score": yimpala.evaluate(run, episodes=1, max_steps=40, best=best),
    }


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    for name, options in RUNS.items():
        yimpala.train(out=name, progress=False, **SMALL | options)
    yimpala.resume("best", steps=4096, lr=1e-4, progress=False)
    yimpala.evaluate("best", baseline="random", episodes=2)
    yimpala.load("sync").save("agent.msgpack")
    with tempfile.TemporaryDirectory() as datasets:
        os.environ["MINARI_DATASETS_PATH"] = datasets
        recorded = yimpala.record("sync", dataset="pole-v0", episodes=20, progress=False)
        yimpala.pretrain("pole-v0", out="clone", hidden=8, epochs=20, episodes=2, progress=False)
    bench = "bench modes CartPole-v1 --seeds 1 --steps 512 --batch-size 256 --hidden 4 --out bench"
    subprocess.run([sys.executable, "-m", "yimpala", *bench.split()], check=True)
    short = {"steps": 512, "batch_size": 256, "hidden": 4, "seeds": 1, "progress": False}
    yimpala.tune("CartPole-v1", trials=2, out="search", **short)
    yimpala.benchmark(
        "compare", "CartPole-v1", vary={"epochs": [1, 2]}, baseline="random", out="compare", **short
    )
    expected = {
        "runs": {name: behaviour(name) for name in (*RUNS, "clone")},
        "best": behaviour("best", best=True),
        "record_keys": list(recorded),
        "flags": flags(command_line),
        "signatures": signatures(),
    }
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
