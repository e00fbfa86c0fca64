"""Random environments give the same results translated as in Python.

For more seeds: `PYTHONPATH=tests/support python THIS_FILE FIRST LAST`.
"""

import collections
import sys
import tempfile
import types
import warnings
from pathlib import Path

import numpy as np
from generated_envs import source_of
from translated_modules import module_from, run_translated, snapshot

from yimpala.actors.envs.translation.machine.code import UntranslatableError

_COUNTS = 1, 20, 19


def _play(subject, count):
    for _ in range(count):
        for env in subject.envs:
            action = subject.actions[len(subject.results) % len(subject.actions)]
            observation, reward, terminated, truncated, _ = env.step(action)
            subject.results.append((observation, reward, bool(terminated), truncated))
            if terminated or truncated:
                env.reset()


def _subject(path):
    module = module_from(path)
    envs = [module.Generated() for _ in range(2)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    actions = np.random.default_rng(0).integers(4, size=37)
    return types.SimpleNamespace(envs=envs, actions=actions, results=[], module=module)


def _state(subject):
    return snapshot([subject, subject.module.CALLS, subject.module.Tank.made])


def _outcome(seed, folder):
    """Either "same", or why an environment was left to Python. A difference is an error."""
    path = folder / f"generated_{seed}.py"
    path.write_text(source_of(seed))
    ours, theirs = _subject(path), _subject(path)
    try:
        run_translated(_play, ours, _COUNTS)
    except UntranslatableError as error:
        return error.cause
    with warnings.catch_warnings(action="ignore"):
        _play(theirs, sum(_COUNTS) + 3)
        _play(ours, 3)  # Python must be able to go on from what is restored
    pairs = zip(_state(ours), _state(theirs), strict=True)
    difference = next((pair for pair in pairs if pair[0] != pair[1]), None)
    assert difference is None, f"{path}: {difference}"
    return "same"


def test_generated_environments_are_translated_and_do_not_differ(tmp_path):
    outcomes = [_outcome(seed, tmp_path) for seed in range(10)]
    assert outcomes.count("same") >= 9, outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        seeds = range(*map(int, sys.argv[1:]))
        print(collections.Counter(_outcome(seed, Path(scratch)) for seed in seeds))
