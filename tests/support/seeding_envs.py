"""Environments that draw random numbers in different ways. An episode pays what it drew."""

import itertools
import random

import gymnasium
import numpy as np
from gymnasium import spaces

OFFSETS = {"train": 0, "valid": 1, "test": 2}


class Draw(gymnasium.Env):
    """The action 1 pays `edge` more, and uses up random numbers. `hidden` shows no luck."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(2)
    repeats = True

    def __init__(self, split="train", edge=0.0, hidden=False):
        self.offset, self.edge, self.hidden = OFFSETS[split], edge, hidden
        self.prepare()

    def prepare(self):
        pass

    def start(self, seed):
        pass

    def reset(self, *, seed=None, options=None):
        self.start(seed if seed is None else seed + self.offset)
        self.luck = self.draw()
        return np.array([0.0 if self.hidden else self.luck]), {}

    def step(self, action):
        for _ in range(action):
            self.waste()
        return np.zeros(1), self.luck + self.edge * action, True, False, {}

    def waste(self):
        self.draw()


class SeedOffset(Draw):
    def start(self, seed):
        gymnasium.Env.reset(self, seed=seed)

    def draw(self):
        return self.np_random.random()


class OwnGenerator(Draw):
    """It ignores the seed."""

    def prepare(self):
        self.rng = np.random.default_rng(self.offset)

    def draw(self):
        return self.rng.random()


class OwnUnseeded(OwnGenerator):
    def prepare(self):
        self.rng = random.Random()


class Global(Draw):
    def prepare(self):
        np.random.seed(self.offset)  # noqa: NPY002

    def draw(self):
        return np.random.random()  # noqa: NPY002


class Fresh(OwnGenerator):
    """A reset with no seed makes a generator from the system's entropy."""

    def start(self, seed):
        self.rng = np.random.default_rng(seed)


class FreshGlobal(Draw):
    def start(self, seed):
        random.seed(seed)

    def draw(self):
        return random.random()


class InTurn(SeedOffset):
    """A seed sends it back to the first of ten days, which are the whole part of the luck."""

    def start(self, seed):
        super().start(seed)
        self.day = 0 if seed is not None else (self.day + 1) % 10

    def draw(self):
        return self.day + super().draw()


class InTurnAndFresh(InTurn):
    def start(self, seed):
        super().start(seed)
        self.np_random = np.random.default_rng(seed)


class Outside(SeedOffset):
    """Its days come from outside the object, as from a server, and get better and better."""

    repeats, days = False, itertools.count()

    def draw(self):
        return next(self.days) / 10 + super().draw()

    def waste(self):
        super().draw()


class OutsideCycle(Outside):
    """Good days and bad ones alternate."""

    def draw(self):
        return next(self.days) % 2 + SeedOffset.draw(self) + next(self.drift) / 1e3

    drift = itertools.count()


class OutsideNoise(Outside):
    noise = np.random.default_rng(0)

    def draw(self):
        return self.noise.normal()


ALL = [SeedOffset, OwnGenerator, OwnUnseeded, Global, Fresh, FreshGlobal, InTurn, InTurnAndFresh]
ALL += [Outside, OutsideCycle, OutsideNoise]


def zero(obs):
    return 0


def one(obs):
    return 1


class Shop(SeedOffset):
    """An episode is a day. What is ordered today for 1 is sold tomorrow for 3."""

    shelf = 0

    def reset(self, **options):
        super().reset(**options)
        return np.array([float(self.shelf)]), {}

    def step(self, action):
        reward, self.shelf = 3 * self.shelf - action + self.luck, action
        return np.zeros(1), reward, True, False, {}


class Outage(SeedOffset):
    """Nearly every episode pays 0. The chance of a 1 drifts upwards, outside the object."""

    days = 0

    def step(self, action):
        Outage.days += 1
        return np.zeros(1), float(self.np_random.random() < Outage.days / 2000), True, False, {}
