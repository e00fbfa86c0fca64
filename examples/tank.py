"""Connects a simulator that runs in another process, and trains dozens of copies at once."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

SERVER = [sys.executable, str(Path(__file__).with_name("tank_server.py"))]


class Tank(gymnasium.Env):
    """Keep the tank half full for 40 steps, with a pump that is on or off."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, env_index=0, first_port=21000, timeout=10.0):
        self.port, self.timeout = first_port + env_index, timeout
        self.server = self.link = None  # made at the first reset: reading the spaces needs none

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, request = 0, {"do": "reset", "seed": int(self.np_random.integers(2**31))}
        try:
            return self.ask(request), {}
        except OSError:  # between episodes, nothing is lost by connecting again
            self.connect()
            return self.ask(request), {}

    def step(self, action):
        # An error here is left to rise. yimpala cuts the episode and makes this copy anew.
        obs = self.ask({"do": "step", "pump": int(action)})
        self.steps += 1
        return obs, -abs(float(obs[0]) - 0.5), False, self.steps == 40, {}

    def ask(self, request):
        if self.link is None:
            raise ConnectionError("Not connected.")
        self.link.write(json.dumps(request).encode() + b"\n")
        self.link.flush()
        if not (line := self.link.readline()):  # which raises after the timeout
            raise ConnectionError(f"The simulator on port {self.port} has hung up.")
        return np.float32([json.loads(line)["level"]])

    def connect(self):
        self.close()
        self.server = subprocess.Popen([*SERVER, str(self.port)])
        deadline = time.monotonic() + self.timeout
        while self.link is None:
            try:
                with socket.create_connection(("127.0.0.1", self.port), self.timeout) as link:
                    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self.link = link.makefile("rwb")  # which keeps it open
            except ConnectionRefusedError:  # it is still starting
                if time.monotonic() > deadline or self.server.poll() is not None:
                    raise
                time.sleep(0.05)

    def close(self):
        if self.server:
            self.server.kill()
            self.server.wait()
        self.server = self.link = None


if __name__ == "__main__":
    import yimpala

    run = yimpala.train("tank:Tank", steps=10_000)
    print(f"{yimpala.evaluate(run, episodes=3)['mean_return']:.2f} in evaluation")
