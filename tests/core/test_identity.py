"""A task's fingerprint changes with what it does, and with nothing else."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from helpers import WITH_TOYS

from yimpala.core.identity import Identity

SCRIPT = """
import dataclasses, gymnasium, numpy as np, shop
from yimpala.core.identity import Identity
PRICE, NAMES, UNUSED = 1, {"a", "b", "c"}, 1
@dataclasses.dataclass
class Costs:
    rent: float = 1.5
class Mine(gymnasium.Env):
    action_space, costs = gymnasium.spaces.Discrete(2), Costs()
    @property
    def fee(self): return 1
    @staticmethod
    def tax(): return PRICE
    def step(self, action): return shop.pay() + len(NAMES)
def make(size=1): return Mine()
Mine.action_space.sample()
identity = Identity()
print(identity.of(make), identity.modules)
"""
FILES = {
    "main.py": SCRIPT,
    "shop/__init__.py": "def pay():\n    from . import rates\n    return rates.RATE",
    "shop/rates.py": "RATE = 1",
}


@pytest.fixture(scope="module")
def fingerprint(tmp_path_factory):
    @functools.cache
    def fingerprint(old="", new=""):
        folder = tmp_path_factory.mktemp("project")
        (folder / "shop").mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text.replace(old, new))
        return subprocess.check_output([sys.executable, "main.py"], cwd=folder, env=WITH_TOYS)

    return fingerprint


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("\nclass Mine", "\n\n# A comment\nUNUSED = 2\nclass Mine", True),
        ("RATE = 1", "RATE = (1)  # a comment", True),
        ("RATE = 1", "RATE = 2", False),
        ("UNUSED = 1,", "UNUSED = 2,", False),
        ("return 1", "return 2", False),
        ("1.5", "2.5", False),
        ("size=1", "size=2", False),
    ],
)
def test_a_script_and_its_modules(fingerprint, old, new, same):
    assert (fingerprint(old, new) == fingerprint()) == same


class Settings:
    def __init__(self, value):
        self.value, self.me = value, self


@pytest.mark.parametrize(
    "make",
    [
        lambda x: lambda: x,
        lambda x: lambda given=x: given,
        lambda x: functools.partial(dict, a=[{"b": x}]),
        lambda x: functools.cache(lambda: x),
        lambda x: np.append(np.zeros(10_000), x),
        lambda x: np.array([Settings(x)]),
        lambda x: Settings(x).__init__,
        lambda x: type("Local", (), {"x": x}),
    ],
)
def test_values_count_wherever_they_are_held(make):
    one, again, other = (Identity().of(make(x)) for x in (1, 1, -1))
    assert one == again != other


def test_a_generators_state_is_no_part_of_a_task():
    def task(rng):
        return lambda: rng.random()

    assert Identity().of(task(np.random.default_rng(0))) == Identity().of(
        task(np.random.default_rng(1))
    )
