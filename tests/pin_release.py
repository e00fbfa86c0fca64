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
# Each kind of stored thing once. The first release also has each algorithm on each space.
RUNS = {
    "best": {"env": "CartPole-v1", "steps": 4096, "eval_every": 1024, "eval_episodes": 2},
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

    rng = np.random.default_rng(0)
    for toy in (pinned.Nested, pinned.Grid):
        if space == toy.observation_space:
            return [toy().reset(seed=seed)[0] for seed in range(12)]
    if isinstance(space, spaces.Discrete):
        return list(range(12))
    return list(rng.uniform(-1, 1, (12, *space.shape)).astype(np.float32))


def behaviour(run, best=False):
    """What a policy does, and what it scores on one episode."""
    policy, values = yimpala.load(run, best=best), []
    seen = observations(policy.observation_space)
    mask = np.ones(policy.action_space.n) if policy._stored.network.head.masked else None
    with contextlib.suppress(yimpala.InputError):  # it has no critic
        values = [policy.episode().value(obs) for obs in seen]
    return {
        "actions": [np.asarray(policy.episode().act(obs, mask)).tolist() for obs in seen],
        "values": values,
        "score": yimpala.evaluate(run, episodes=1, max_steps=40, best=best),
    }


def main(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    for name, options in RUNS.items():
        yimpala.train(out=name, progress=False, **SMALL | options)
    with tempfile.TemporaryDirectory() as datasets:
        os.environ["MINARI_DATASETS_PATH"] = datasets
        recorded = yimpala.record("sync", dataset="pole-v0", episodes=20, progress=False)
        yimpala.pretrain("pole-v0", out="clone", hidden=8, epochs=20, episodes=2, progress=False)
    bench = "bench modes CartPole-v1 --seeds 1 --steps 512 --batch-size 256 --hidden 4 --out bench"
    subprocess.run([sys.executable, "-m", "yimpala", *bench.split()], check=True)
    short = {"steps": 512, "batch_size": 256, "hidden": 4, "seeds": 1, "progress": False}
    yimpala.tune("CartPole-v1", trials=2, out="search", **short)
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
