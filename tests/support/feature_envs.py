"""Environments for the optional features: masks, `info`, levels, memory and mixed spaces."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import yimpala


class Doors(gymnasium.Env):
    """Some of four doors are open, and the highest pays most. A shut one is an error.

    The last observation of an episode has all of them shut.
    """

    def __init__(self, place="info", multi=False, spoil=None):
        self.place, self.multi, self.spoil = place, multi, spoil
        self.action_space = spaces.MultiDiscrete([4, 2]) if multi else spaces.Discrete(4, start=1)
        self.observation_space = spaces.Box(0, 9, (1,))
        if place == "obs":
            parts = {"t": self.observation_space, "action_mask": spaces.MultiBinary(4 + 2 * multi)}
            self.observation_space = spaces.Dict(parts)
        if place == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 5))
        return self._show()

    def step(self, action):
        door = action[0] if self.multi else action - 1
        assert self.mask[door], "a shut door"
        assert not self.multi or self.mask[4 + action[1]], "a shut door"
        self.left -= 1
        obs, info = self._show()
        return obs, float(door), not self.left and door % 2 == 0, not self.left, info

    def _show(self):
        self.mask = np.zeros(4 + 2 * self.multi, np.int8)
        if self.left:
            self.mask[self.np_random.integers(4, size=2)] = 1
            self.mask[4:][self.np_random.integers(2) :][:1] = 1
        obs, mask = np.float32([self.left]), self.mask if self.spoil is None else self.spoil
        if self.place == "obs":
            return {"t": obs, "action_mask": mask}, {}
        mask = (mask[:4], mask[4:]) if self.multi else mask
        return obs, {"action_mask": mask} if self.place == "info" and self.left else {}


class CompiledDoors(yimpala.CompiledEnv):
    """One door is open, and only it pays. The level, which can be set, is what it pays."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(4)
    state = np.array([0.0, 1.0])

    @staticmethod
    def start(state, rng):
        state[0] = rng.integers(0, 4)

    @staticmethod
    def advance(state, action, rng):
        reward = state[1] if action[0] == state[0] else -1000.0
        state[0] = rng.integers(0, 4)
        return reward, rng.random() < 0.3

    @staticmethod
    def observe(state, obs):
        obs[0] = state[1]

    @staticmethod
    def action_mask(state, mask):
        for door in range(4):
            mask[door] = door == state[0]

    def raise_level(self, by):
        self.state[1] += by


class Levels(gymnasium.Env):
    """Episodes of three steps, each of which pays the level that the episode began with."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, crash_marker=None, late=None):
        self.level, self.crash_marker, self.late = 0, crash_marker, late

    def raise_level(self, by=1):
        self.level += by

    def reset(self, *, seed=None, options=None):
        self.t, self.pays = 0, self.level
        return np.float32([0]), {"cost": 1000}

    def step(self, action):
        if self.crash_marker and self.level >= 5 and not Path(self.crash_marker).exists():
            Path(self.crash_marker).touch()
            os._exit(1)
        self.t += 1
        info = {"t": self.t, "cost": np.float32(self.t), "load": np.array([self.t]), "word": "a"}
        info |= {"first": 7} if self.t == 1 else {}
        info |= {"is_success": True} if self.t == 3 else {}
        info |= {"level": self.level, "action": int(action)}
        return np.float32([self.t]), float(self.pays), self.t == 3, False, info


class Pays(gymnasium.Wrapper):
    def __init__(self, env, action):
        super().__init__(env)
        self.wanted = action

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, float(action == self.wanted), *rest


def wrapped_levels(**arguments):
    return gymnasium.wrappers.TimeLimit(Levels(**arguments), 9)


class Board(gymnasium.Env):
    """As MiniGrid shows its grid: small codes that claim 0 to 255. Naming the code earns 1."""

    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.full((7, 7, 3), 2, np.uint8)
        self.board[3, 3, 0] = self.np_random.integers(2)
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.board[3, 3, 0]), True, False, {}


for problem in (Doors, CompiledDoors, Levels):
    gymnasium.register(f"{problem.__name__}-v0", problem, disable_env_checker=True)


class Cue(yimpala.CompiledEnv):
    """Shows a side once, then nothing for 20 steps. Naming it after those earns 1."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    state = np.zeros(2)

    @staticmethod
    def start(state, rng):
        state[0], state[1] = rng.integers(0, 2), 0

    @staticmethod
    def advance(state, action, rng):
        state[1] += 1
        return 1.0 * (state[1] == 22 and action[0] == state[0]), state[1] == 22

    @staticmethod
    def observe(state, obs):
        obs[0], obs[1] = (2 * state[0] - 1) * (state[1] == 0), state[1] == 21


gymnasium.register("Cue-v0", Cue)


class Flat(yimpala.CompiledEnv):
    """Episodes of one step, which pays the same whatever is done."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def __init__(self, reward=1):
        self.state = np.array([float(reward)])

    @staticmethod
    def start(state, rng):
        pass

    @staticmethod
    def advance(state, action, rng):
        return state[0], True

    @staticmethod
    def observe(state, obs):
        obs[0] = 1


def random_actions(rng, depth=0):
    """A Dict or a Tuple, with any kinds of leaves and more of those inside."""
    kind = rng.integers(6, 8) if depth == 0 else rng.integers(8 if depth < 2 else 6)
    if kind >= 6:
        parts = [random_actions(rng, depth + 1) for _ in range(rng.integers(2, 4))]
        keys = rng.permutation(list("abc")).tolist()
        return (
            spaces.Tuple(parts) if kind == 6 else spaces.Dict(list(zip(keys, parts, strict=False)))
        )
    return [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 4]], start=[[5, 0]], dtype=np.int32),
        spaces.MultiBinary(2),
        spaces.Box(3, 7.3, (2, 1)),
        spaces.Box(-4, 4, (), np.int16),
        spaces.Box(0, np.inf, (1,), np.float64),
    ][kind]


class Nesting(gymnasium.Env):
    """Takes any actions, and asserts that they are in their space and legal."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, seed, flat=False):
        self.action_space, self.flat = random_actions(np.random.default_rng(seed)), flat

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return self.observe()

    def step(self, action):
        assert action in self.action_space
        for (space, value), mask in zip(
            self.leaves(self.action_space, action), self.masks, strict=True
        ):
            if mask is not None:
                chosen = np.ravel(value) - np.ravel(getattr(space, "start", 0))
                assert mask[np.cumsum(self.groups(space)) - self.groups(space) + chosen].all()
        self.left -= 1
        obs, info = self.observe()
        return obs, float(self.np_random.random()), not self.left, False, info

    def observe(self):
        self.masks = []
        mask = self.mask(self.action_space)
        flat = np.concatenate([[], *(own for own in self.masks if own is not None)])
        obs = np.float32(self.np_random.uniform(-1, 1, 2))
        return obs, {"action_mask": flat if self.flat else mask}

    def mask(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.mask(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self.mask, space))
        rows = (np.arange(n) != self.np_random.integers(n) for n in self.groups(space))
        self.masks.append(None if isinstance(space, spaces.Box) else np.concatenate(list(rows)))
        return self.masks[-1]

    def groups(self, space):
        return np.ravel(
            [2, 2] if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", 3)
        )

    def leaves(self, space, action):
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            return [(space, action)]
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [leaf for key in keys for leaf in self.leaves(space[key], action[key])]


class Dial(yimpala.CompiledEnv):
    """Pays up to 2: for the side that it shows, and for setting 10 times its size."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(
        [("size", spaces.Box(0, 10, (1,), np.int64)), ("side", spaces.Discrete(3, start=-1))]
    )
    state = np.zeros(1)

    @staticmethod
    def start(state, rng):
        state[0] = rng.integers(-1, 2) * (0.3 if rng.random() < 0.5 else 0.7)

    @staticmethod
    def advance(state, action, rng):
        whole = action[0] == np.rint(action[0])
        return (action[1] == np.sign(state[0])) + whole - abs(
            action[0] - 10 * abs(state[0])
        ) / 5, True

    @staticmethod
    def observe(state, obs):
        obs[0] = state[0]


class Glance(gymnasium.Env):
    """The camera shows a side, and the last digit of a clock says whether to name the other."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (8, 9, 3), np.uint8),
        rest=spaces.Tuple(
            [
                spaces.Box(0, 2e9, (1,), np.float64),
                spaces.Discrete(3),
                spaces.Box(0, 1, (7, 7, 1), bool),
            ]
        ),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, flip = self.np_random.integers(2, size=2)
        camera, self.wanted = np.zeros((8, 9, 3), np.uint8), side ^ flip
        camera[:, 5 * side : 5 * side + 4] = 200
        plane = self.np_random.random((7, 7, 1)) < 0.1
        self.obs = {"camera": camera, "rest": (np.array([1.7e9 + flip]), 1, plane)}
        return self.obs, {}

    def step(self, action):
        return self.obs, float(action == self.wanted), True, False, {}
