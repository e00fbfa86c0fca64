"""Environments that wait, as simulators in other processes do."""

import fcntl
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """Observes its index, its episode's steps and its last action, which is also its reward."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(3)

    def __init__(self, env_index=0, wait=0.002, length=7, folder=None, fault=None):
        self.index, self.wait, self.length, self.fault = env_index, wait, length, fault
        self.folder, self.bonus, self.total = folder and Path(folder), 0, 0
        self.jitter = random.Random(os.urandom(8))
        self.note(f"made {env_index} {os.getpid()}")

    def note(self, text):
        if self.folder:
            with (self.folder / "log").open("a") as file:
                print(text, file=file)

    def first_time(self):
        try:
            return (self.folder / "happened").touch(exist_ok=False) is None
        except FileExistsError:
            return False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        if self.fault == "slow reset" and self.index == 1 and self.total:
            time.sleep(600)
        return np.float32([self.index, 0, -1]), {"action_mask": [1, 0, 1]}

    def step(self, action):
        self.pause()
        self.steps, self.total = self.steps + 1, self.total + 1
        if self.fault and self.index == 1 and self.total == 30 and self.first_time():
            self.note(f"started {subprocess.Popen(['sleep', '200'], start_new_session=True).pid}")
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600)
        obs, info = np.float32([self.index, self.steps, action]), {"action_mask": [1, 0, 1]}
        return obs, float(action) + self.bonus, False, self.steps == self.length, info

    def pause(self):
        time.sleep(self.wait * self.jitter.uniform(0.5, 1.5))

    def pay(self, bonus):
        self.bonus = 1 / (1 / bonus)

    def close(self):
        self.note(f"closed {self.index}")


class Licensed(Walk):
    """Only three can run."""

    def reset(self, **options):
        if self.index >= 3:
            raise RuntimeError("no licence is left")
        return super().reset(**options)


class Queued(Walk):
    """All copies share a server that answers one call at a time."""

    def pause(self):
        with (self.folder / "server").open("w") as server:
            fcntl.flock(server, fcntl.LOCK_EX)
            time.sleep(self.wait)


class Computing(Walk):
    def pause(self):
        until = time.process_time() + self.wait
        while time.process_time() < until:
            pass


class Dial(Walk):
    action_space = spaces.Box(-1, 1, ())


class Delayed(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)
