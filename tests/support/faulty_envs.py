"""Environments that trip up a trainer or an evaluation, as real ones do."""

import fcntl
import importlib
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from toy_envs import OneState, Overreach

import yimpala


class Scenarios(OneState):
    """Its k-th reset starts scenario k of `count`, which pays k and lasts k % 2 + 1 steps."""

    def __init__(self, count=10**6):
        self.count, self.resets = count, 0

    def reset(self, **_):
        self.scenario, self.resets = self.resets % self.count, self.resets + 1
        self.left = self.scenario % 2 + 1
        return super().reset()

    def step(self, action):
        self.left -= 1
        return np.ones(1, np.float32), self.scenario * (not self.left), not self.left, False, {}


class Switches(OneState):
    """Pays for each argument that arrives as it should."""

    def __init__(self, flag=True, typed: bool | None = None, country="", mode: str = "", bonus=0):
        arrived = (flag is False, typed is True, country == "NO", mode == "true")
        super().__init__(bonus + np.dot(arrived, [1, 10, 100, 1000]))


class Inheriting(Switches):
    def __init__(self, **arguments):
        super().__init__(**arguments)


class Global(OneState):
    def __init__(self):
        self.offset = np.random.rand()  # noqa: NPY002

    def step(self, action):
        draws = self.offset + random.random() + np.random.rand()  # noqa: NPY002
        return np.float32([draws / 3]), draws, False, False, {}


class CompiledGlobal(Overreach):
    @staticmethod
    def advance(state, action, rng):
        return random.random() + np.random.rand(), False  # noqa: NPY002


class OneHot(yimpala.CompiledEnv):
    """Sets one entry of its observation, and takes the rest for zeros."""

    observation_space, action_space = spaces.Box(0, 3, (3,), np.int64), spaces.Discrete(2)
    state = np.zeros(1)
    start = staticmethod(Overreach.start)

    @staticmethod
    def advance(state, action, rng):
        state[0] += 1
        return 0.0, False

    @staticmethod
    def observe(state, obs):
        obs[int(state[0]) % 3] = 1.5


class BadStart(OneHot):
    @staticmethod
    def start(state, rng):
        state[int(state[0] > 0) * 7] = 0


class Broken(OneState):
    """Has a fault at every `every`-th step of each copy, or wherever else its name says."""

    def __init__(self, fault="none", every=1, log=None, after=0, seconds=1.0):
        self.fault, self.every, self.log, self.seconds, self.steps = fault, every, log, seconds, 0
        self.spared = self.note("made") <= after
        self.maybe("make")

    def note(self, text):
        """Returns how many times it has been noted."""
        if not self.log:
            return 1
        with Path(self.log).open("a") as file:
            print(text, file=file)
        return Path(self.log).read_text().count(text)

    def maybe(self, place):
        if not self.spared and self.fault == f"hang in {place}":
            time.sleep(600)
        if not self.spared and self.fault == f"raise in {place}":
            raise EOFError("the simulator broke")

    def reset(self, **_):
        self.maybe("reset")
        if self.fault == "subprocess" and not self.steps:
            for session in (False, True):
                quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                sleeper = subprocess.Popen(["sleep", "200"], start_new_session=session, **quiet)
                self.note(str(sleeper.pid))
        return super().reset()

    def step(self, action):
        self.steps += 1
        obs, reward = np.ones(1, np.float32), 1.0
        if self.steps % self.every == 0 and not self.spared:
            self.maybe("step")
            obs *= np.nan if self.fault == "nan observation" else 1
            reward = {"nan reward": np.nan, "vector reward": np.ones(2)}.get(self.fault, 1.0)
            if self.fault == "exit":
                os._exit(3)
        return obs, reward, False, False, {}

    def close(self):
        self.maybe("close")
        time.sleep(self.seconds * (self.fault == "slow close"))
        self.note("closed")


class Keyless(OneState):
    observation_space = spaces.Dict(a=spaces.Discrete(2), goal=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        return {"a": 0}, {}


class Agents:
    """As much of a PettingZoo environment as tells it apart."""

    possible_agents = ("left", "right")
    reset = step = close = print


class MissionSpace(spaces.Space):
    pass


class Missions(OneState):
    observation_space = spaces.Dict(image=spaces.Discrete(2), mission=MissionSpace())


class Graphics(OneState):
    """Chooses its renderer as it is imported, as dm_control does."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 9}  # noqa: RUF012
    backend = staticmethod(lambda chosen=os.environ.get("MUJOCO_GL"): chosen)  # noqa: B008

    def __init__(self, render_mode=None):
        self.render_mode, self.reward = render_mode, 0.0

    def render(self):
        assert self.backend() == "egl" or sys.platform != "linux", "no OpenGL context"
        return np.zeros((8, 8, 3), np.uint8)


for toy in (Scenarios, Switches, Inheriting, Global, CompiledGlobal, OneHot, BadStart, Broken):
    gymnasium.register(f"{toy.__name__}-v0", toy, max_episode_steps=5, disable_env_checker=True)
for toy in (Keyless, Agents, Missions, Graphics):
    gymnasium.register(f"{toy.__name__}-v0", toy, max_episode_steps=5)
gymnasium.register("Unchecked-v0", Keyless, disable_env_checker=True)
gymnasium.register("Generous-v0", OneState, max_episode_steps=5, kwargs={"reward": 30})


class Licensed(OneState):
    """Holds the licence of its index while it lives, and notes each time that it takes one."""

    def __init__(self, folder, env_index, crash=False):
        self.licence = Path(folder, f"licence{env_index}").open("a")  # noqa: SIM115
        fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print("taken", file=self.licence, flush=True)
        self.marker = Path(folder, "crashed") if crash and env_index == 4 else None
        super().__init__()

    def step(self, action):
        if self.marker and not self.marker.exists():
            self.marker.touch()
            os._exit(1)
        return *super().step(action)[:2], True, False, {}

    def close(self):
        self.licence.close()


class Late(OneState):
    """Pays 1 at its last step."""

    def __init__(self, length):
        self.length = length

    def reset(self, **_):
        self.left = self.length
        return super().reset()

    def step(self, action):
        self.left -= 1
        return np.ones(1, np.float32), float(not self.left), not self.left, False, {}


if "GUARD_STEPS" in os.environ:  # for an evaluation in another process
    importlib.import_module("yimpala.actors.playing.episodes").GUARD_STEPS = int(
        os.environ["GUARD_STEPS"]
    )


class Scaled(gymnasium.Wrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, self.factor * reward, *rest


class Delegating(gymnasium.Env):
    """A wrapper that is no `Wrapper`."""

    step = Scaled.step
    unwrapped = property(lambda self: self.env.unwrapped)

    def __init__(self, env, factor):
        self.env, self.factor, self.reset = env, factor, env.reset
        self.observation_space, self.action_space = env.observation_space, env.action_space


def patched(env, factor):
    """Nor is this one."""
    step = env.step
    env.step = lambda action: (lambda obs, r, *rest: (obs, factor * r, *rest))(*step(action))
    return env


class Impatient(gymnasium.Wrapper):
    """Ends each episode at its third step."""

    def reset(self, **arguments):
        self.left = 3
        return self.env.reset(**arguments)

    def step(self, action):
        self.left -= 1
        obs, reward, terminated, _, info = self.env.step(action)
        return obs, reward, terminated, not self.left, info


gymnasium.register(
    "Shrunk-v0", lambda: Scaled(gymnasium.make("CartPole-v1"), 0.1), reward_threshold=47.5
)


class Late4(Late):
    observation_space = spaces.Box(0, 9, (1,))

    def __init__(self):
        super().__init__(4)


class Moving(Late4):
    def __init__(self):
        super().__init__()
        os.chdir("simulator")


class Asserting(OneState):
    def __init__(self, size=0):
        assert size > 0


class Weighed(Scaled):
    """Needs an array, as MO-Gymnasium's LinearReward does."""

    def __init__(self, env, weight: np.ndarray):
        super().__init__(env, float(weight.sum()))


class Sensor(gymnasium.Env):
    """Pays 1 for an action on the side of its cue. Each copy has its `fault` once."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, fault, box=False):
        self.fault, self.resets = fault, 0
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.resets = self.np_random.integers(2), self.resets + 1
        glitch = "glitch" in self.fault and self.resets == 5
        return np.array([0 if glitch else 1.7e9 + self.cue]), {}

    def step(self, action):
        reward = float((np.sum(action) > 0) == self.cue)
        if "penalty" in self.fault and self.resets == 7:
            reward = -1e9
        if "jackpot" in self.fault:  # a sure 1, or on average 5
            reward = 1000.0 * (self.np_random.random() < 0.005) if action else 1.0
        return np.array([1.7e9]), reward, True, False, {}


class Fragile(Late4):
    """Level 3 breaks the method that is named, for good."""

    level = 0

    def __init__(self, breaks):
        super().__init__()
        self.breaks = breaks

    def set_level(self, level):
        self.level = max(self.level, level)

    def reset(self, **_):
        assert not (self.level == 3 and self.breaks == "reset")
        return super().reset()

    def step(self, action):
        assert not (self.level == 3 and self.breaks == "step")
        return super().step(action)


class Pair(gymnasium.Env):
    """Two agents in Gymnasium's interface. Both earn the sum of their actions."""

    observation_space = spaces.Tuple([spaces.Discrete(1)] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        return (0, 0), {}

    def step(self, action):
        return (0, 0), [sum(action)] * 2, True, False, {}


gymnasium.register("Pair-v0", Pair, disable_env_checker=True)
