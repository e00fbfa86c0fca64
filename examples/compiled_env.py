"""An environment of your own at compiled speed: steer a puck to the origin against the wind.

Run it with `python examples/compiled_env.py`, or from this folder with
`yimpala train compiled_env:Puck-v0`.
"""

import gymnasium
import numpy as np

import yimpala


class Puck(yimpala.CompiledEnv):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1.0, 1.0, (2,))

    def __init__(self, wind=0.02):
        # x and y, then what the functions need to know. They see nothing but the state.
        self.state = np.array([0.0, 0.0, wind])

    @staticmethod
    def start(state, rng):
        state[0], state[1] = rng.uniform(-1, 1), rng.uniform(-1, 1)

    @staticmethod
    def advance(state, action, rng):
        for axis in range(2):
            state[axis] += 0.1 * action[axis] + state[2] * rng.standard_normal()
        distance = np.hypot(state[0], state[1])
        return -distance, distance < 0.1

    @staticmethod
    def observe(state, obs):
        obs[0], obs[1] = state[0], state[1]


gymnasium.register("Puck-v0", Puck, max_episode_steps=100, reward_threshold=-4.0)

if __name__ == "__main__":
    result = yimpala.train("Puck-v0")
    print(yimpala.evaluate(result))
