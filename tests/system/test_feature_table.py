"""The manual's table of which features work with which algorithm."""

import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT

import yimpala
from yimpala.trainer.options.config import choices
from yimpala.trainer.planning.resolving import resolve

PAGE = (ROOT / "docs/guides/algorithms.md").read_text()
LINES = PAGE.partition("| Feature |")[2].partition("\n\n")[0].splitlines()
ALGOS = re.findall(r"`(\w+)`", LINES[0])
ROWS = {re.search(r"\w[\w -]+", line)[0].strip(): line.split("|")[2:-1] for line in LINES[2:]}
CHOICE, QUANTITY = spaces.Discrete(2), spaces.Box(-1, 1, (1,))
# The environment's arguments, and the run's options. Actions are the algorithm's own unless given.
FEATURES = {
    "Discrete actions": ({"actions": CHOICE}, {}),
    "Box actions": ({"actions": QUANTITY}, {}),
    "Several choices at once": ({"actions": spaces.MultiDiscrete([2, 3])}, {}),
    "Mixed actions": ({"actions": spaces.Tuple([CHOICE, QUANTITY])}, {}),
    "Action masks": ({}, {"action_mask": True}),
    "Memory": ({}, {"recurrent": 8}),
    "A CNN": ({"seen": spaces.Box(0, 255, (40, 40, 3), np.uint8)}, {}),
    "Your own model": ({}, {"model": "own"}),
    "Several agents": ({}, {}),
    "Hindsight": (
        {"seen": spaces.Dict(achieved_goal=QUANTITY, desired_goal=QUANTITY)},
        {"hindsight": True},
    ),
    "Overlapped steps": ({}, {"overlap": True, "envs_per_actor": 2}),
    "Held-out data": ({}, {"eval_env_args": {"split": 1}}),
    "Replaying a share of each batch": ({}, {"replay_share": 0.5}),
}


class Blank(gymnasium.Env):
    def __init__(self, actions, seen=QUANTITY):
        self.observation_space, self.action_space = seen, actions

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 0.0


def test_every_algorithm_and_feature_has_its_cell():
    assert (sorted(ALGOS), list(ROWS)) == (sorted(choices("algo")), list(FEATURES))


@pytest.mark.slow
@pytest.mark.parametrize("feature", FEATURES)
def test_what_the_table_allows_is_planned_and_the_rest_refused(feature):
    arguments, options = FEATURES[feature]
    if feature == "Your own model":
        nn = pytest.importorskip("torch").nn

        class Own(nn.Linear):
            def __init__(self, shape, outputs):
                super().__init__(shape[0], outputs)

        options = {"model": Own}

    def verdict(algo):
        def env(split=0):
            return Blank(**{"actions": QUANTITY if algo == "sac" else CHOICE} | arguments)

        if feature == "Several agents":
            env = pytest.importorskip("pettingzoo") and "classic/tictactoe-v3"
        try:
            resolve(env, {"algo": algo, "mode": "sync", "steps": 100, **options})
        except yimpala.InputError:
            return "no"
        return "yes"

    assert list(map(verdict, ALGOS)) == [cell.strip() for cell in ROWS[feature]]
