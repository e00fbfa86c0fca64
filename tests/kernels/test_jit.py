import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from yimpala.kernels.caching.folder import source_hash

ROOT = Path(__file__).parents[2]


def test_an_edit_to_any_kernels_file_changes_the_cache(tmp_path):
    folders = [init.parent for init in ROOT.glob("*/__init__.py")]
    for folder in folders:
        shutil.copytree(folder, tmp_path / folder.name)
    files = [file for file in tmp_path.rglob("*.py") if "kernel\ndef " in file.read_text()]
    files.append(tmp_path / "learner/new/deep/module.py")
    files[-1].parent.mkdir(parents=True)
    hashes = {source_hash(tmp_path)}
    for file in files:
        file.write_text("edited")
        hashes.add(source_hash(tmp_path))
    assert len(hashes) == len(files) + 1 > 10


ENVIRONMENT = """
import gymnasium, numba, numpy as np, settings, yimpala
from math import floor
SCALE, TABLE = 1.0, np.array([10.0])

@numba.njit
def inner(): return 100.0

@numba.njit
def outer(): return inner()

def make(bonus):
    class Env(yimpala.CompiledEnv):
        observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)
        state = np.zeros(1)
        start = staticmethod(lambda state, rng: None)
        observe = staticmethod(lambda state, obs: None)

        @staticmethod
        def advance(state, action, rng):
            return SCALE + TABLE[0] + outer() + bonus + settings.GAIN + floor(np.abs(0.0)), False
    return Env()

from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    env = make(1000.0)
    env.reset()
    print(env.step(0)[1], bool(compiled.buffer))
"""


# Runs each version of the program in a namespace of its own, which spares starting Python for each.
IN_TURN = """
import json, sys, settings
for settings.GAIN, source in json.load(sys.stdin):
    exec(source, {"__name__": "__main__"})
"""


@pytest.mark.slow
def test_a_users_environment_is_cached_and_no_edit_is_served_stale(tmp_path):
    def rewards(*edits):
        (tmp_path / "settings.py").touch()
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        sources = json.dumps([(gain, ENVIRONMENT.replace(old, new)) for old, new, gain in edits])
        options = {"cwd": tmp_path, "env": variables, "text": True, "input": sources}
        return subprocess.check_output([sys.executable, "-c", IN_TURN], **options).splitlines()

    by_name, late = ("settings.GAIN", "getattr(settings, 'GAIN')"), "return 100.0\n"
    unseen = "@numba.njit\ndef inner", "@numba.extending.register_jitable\ndef inner", 0
    expected = [
        (("", "", 0), "1111.0 False"),
        (("= 1.0", "= 2.0", 0), "1112.0 True"),
        (("[10.0]", "[20.0]", 0), "1121.0 True"),
        (("return 100.0", "return 200.0", 0), "1211.0 True"),
        (("make(1000.0)", "make(2000.0)", 0), "2111.0 True"),
        (("+ bonus", "- bonus", 0), "-889.0 True"),
        (("", "", 10_000), "11111.0 True"),
        ((*by_name, 1), "1112.0 True"),
        # A callee that was compiled under an older global must not be kept under the newer one.
        ((late, "return LATE\nLATE = 100.0\ninner()\nLATE = 300.0\n", 0), "1111.0 True"),
        ((late, "return LATE\nLATE = 300.0\n", 0), "1311.0 True"),
        # What such a function compiles to is not seen from its caller, so nothing is kept.
        *[(unseen, "1111.0 True")] * 2,
    ]
    assert rewards(("", "", 0)) == ["1111.0 True"]
    assert rewards(*(edit for edit, _ in expected)) == [line for _, line in expected]
    assert rewards((*by_name, 2)) == ["1113.0 True"]  # within a process, numba keeps its own
