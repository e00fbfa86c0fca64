"""Environments that wait, as simulators in other processes do."""

import contextlib
import fcntl
import os
import random
import signal
import subprocess
import threading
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


class Floating(Walk):
    """Takes any of three licences at its first reset."""

    licence = None

    def reset(self, **options):
        for number in range(0 if self.licence else 3):
            self.licence = (self.folder / f"licence{number}").open("w")
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            assert number < 2, "no licence is left"
        return super().reset(**options)

    def close(self):
        if self.licence:
            self.licence.close()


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


class Counted(Walk):
    """Writes a line for each step and for its first reset, through a file that it never closes."""

    def __init__(self, env_index=0, wait=0.0, folder=None, every=1, after=0):
        super().__init__(env_index, wait, folder=folder)
        self.every, self.after, self.file, self.itself = every, after, None, self

    def reset(self, **options):
        if not self.file:
            self.file = (self.folder / f"steps-{self.index}-{os.getpid()}").open("w")
        return super().reset(**options)

    def step(self, action):
        print(action, file=self.file)
        return super().step(action)

    def pause(self):
        if self.wait and self.total >= self.after and self.total % self.every == self.every - 1:
            time.sleep(self.wait)


class Picky(Dial):
    """It cannot take the middle of its Box, and works only in the thread that has made it."""

    def step(self, action):
        assert action != 0
        assert threading.current_thread() is threading.main_thread()
        return super().step(action)


class Server(Walk):
    def __init__(self, port=5000):
        super().__init__(wait=0)
        self.port = port

    def reset(self, **options):
        if self.port == 0:
            os.kill(os.getppid(), signal.SIGKILL)
        if self.port != 5000:
            raise ConnectionRefusedError(self.port)
        return super().reset(**options)


class Launcher(Walk):
    """Starts a simulator and a fork, which it never stops, and then crashes or goes on."""

    def step(self, action):
        if not self.total:
            self.note(f"started {subprocess.Popen(['sleep', '200'], start_new_session=True).pid}")
            if not (pid := os.fork()):
                time.sleep(200)
                os._exit(0)
            self.note(f"started {pid}")
            if self.fault == "raise":
                raise ZeroDivisionError
            if self.fault == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)
