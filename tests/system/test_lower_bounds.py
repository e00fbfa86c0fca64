"""The behaviour that sets each lower bound. CI also runs this on the lowest versions."""

import os
import subprocess
import sys

import pytest

import yimpala


def test_gymnasium_flattens_a_text_alike_in_every_process():
    script = "from gymnasium.spaces import Text, flatten; print(flatten(Text(3), 'abc'))"
    seeds = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    one, other = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in seeds)
    assert one == other


def test_msgspecs_errors_are_caught_as_damage(tmp_path):
    (tmp_path / "policy.msgpack").write_bytes(b"\0")
    with pytest.raises(yimpala.InputError, match="is damaged"):
        yimpala.load(tmp_path / "policy.msgpack")
