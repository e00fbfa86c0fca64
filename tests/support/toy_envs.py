"""Environments whose right answers, or whose faults, are known."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import yimpala


class OneState(gymnasium.Env):
    """Reward 1 for ever. With gamma 0.9 its value is 10, whatever time limit cuts it."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.reward, False, False, {}


class Counter(gymnasium.Env):
    """Observes its step count through one reused buffer, and ends at step 3 as told."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, terminated=False, truncated=True):
        self.ending, self.buffer = (terminated, truncated), np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        self.buffer += 1
        terminated, truncated = np.logical_and(self.ending, self.buffer[0] == 3)
        return self.buffer, np.float32(self.buffer[0]), terminated, truncated, {}


class Match(gymnasium.Env):
    """Shows one of two observations. The action that goes with it earns 1, a far one 0."""

    def __init__(self, observation_space, observations, action_space, actions):
        self.observation_space, self.action_space = observation_space, action_space
        self.observations, self.actions = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(2)
        return self.observations[self.shown], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        span = np.abs(np.subtract(*self.actions, dtype=float))
        miss = np.abs(np.subtract(action, self.actions[self.shown], dtype=float)) / span
        return self.observations[0], 1 - np.minimum(miss, 2).mean(), True, False, {}


class Faulty(gymnasium.Wrapper):
    """CartPole with a fault at its 50th step: in all copies, or once if given a marker file."""

    def __init__(self, fault, marker=None, at=50):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault, self.marker, self.left = fault, marker, at

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.left -= 1
        if self.left == 0 and self.claim():
            match self.fault:
                case "raise":
                    raise ZeroDivisionError("the simulator broke")
                case "exit":
                    raise SystemExit(3)
                case "crash":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "hang":
                    time.sleep(600)
                case "nan observation":
                    obs = obs * np.nan
                case "infinite reward":
                    reward = np.inf
        return obs, reward, *rest

    def claim(self):
        try:
            return self.marker is None or Path(self.marker).touch(exist_ok=False) is None
        except FileExistsError:
            return False


class Slow(OneState):
    def step(self, action):
        time.sleep(0.2)
        return super().step(action)


class Brightening(OneState):
    """Draws its step count, in an odd size, and ends at step 4."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), 1.0, self.steps % 4 == 0, False, {}

    def render(self):
        return np.full((7, 9, 3), 50 * self.steps, np.uint8)


class Corner(gymnasium.Env):
    """A noisy picture that is bright at its start or at its end. Naming which earns 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(8, 10, 3)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.corner = self.np_random.integers(2)
        self.picture = self.np_random.integers(100, size=self.observation_space.shape, dtype="u1")
        self.picture.reshape(-1)[:: 1 - 2 * self.corner][:9] = 255
        return self.render(), {}

    def step(self, action):
        return self.render(), float(action == self.corner), True, False, {}

    def render(self):
        return self.picture


class Chatty(OneState):
    def reset(self, **arguments):
        print("from Python")
        os.write(1, b"from C\n")
        return super().reset()


class FourValues(OneState):
    def step(self, action):
        return np.ones(1, np.float32), 1.0, False, {}


class OldReset(OneState):
    def reset(self):
        return np.ones(1, np.float32)


class Ragged(OneState):
    observation_space = spaces.Dict({"items": spaces.Sequence(spaces.Discrete(2))})


class PairOfActions(OneState):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Text(3)])


class Overreach(yimpala.CompiledEnv):
    observation_space, action_space = OneState.observation_space, OneState.action_space
    state = np.zeros(1)

    @staticmethod
    def start(state, rng):
        state[0] = 0

    @staticmethod
    def advance(state, action, rng):
        return state[7], False

    @staticmethod
    def observe(state, obs):
        obs[0] = state[0]


class Spinning(Overreach):
    @staticmethod
    def advance(state, action, rng):
        while rng.random() < 2:
            state[0] += 1
        return 0, False


gymnasium.register("OneState-v0", OneState, max_episode_steps=5)
gymnasium.register("Endless-v0", OneState)
gymnasium.register("Faulty-v0", lambda **arguments: Faulty(**arguments), disable_env_checker=True)
for toy in (Slow, Chatty, FourValues, OldReset, Ragged, PairOfActions, Overreach, Spinning, Corner):
    gymnasium.register(f"{toy.__name__}-v0", toy, disable_env_checker=True)


class Aim(OneState):
    """Reward 1, less the squared distance of the action from (1, 0.5)."""

    action_space = spaces.Box(np.float32([-2, 0]), np.float32([2, 4]))

    def __init__(self, terminates=False):
        self.terminates = terminates

    def step(self, action):
        reward = 1 - np.sum((action - [1, 0.5]) ** 2)
        return np.ones(1, np.float32), reward, self.terminates, False, {}


gymnasium.register("Aim-v0", Aim, max_episode_steps=5)


class Drifting(gymnasium.Env):
    """Each frame is new, and an episode has about 50."""

    observation_space = spaces.Box(0, 255, (20, 21), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame(), {}

    def step(self, action):
        return self.frame(), 0.0, self.np_random.random() < 0.02, False, {}

    def frame(self):
        return self.np_random.integers(0, 256, (20, 21), np.uint8)


class DriftingBesideNumbers(Drifting):
    observation_space = spaces.Dict(camera=Drifting.observation_space, speed=spaces.Box(0, 1, (3,)))

    def frame(self):
        return {"camera": super().frame(), "speed": self.np_random.random(3, np.float32)}
