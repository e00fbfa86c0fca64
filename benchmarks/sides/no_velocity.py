"""Classic tasks whose velocities are hidden, as in RL Baselines3 Zoo."""

import gymnasium
import numpy as np


def hidden(name, shown):
    env, shown = gymnasium.make(name), np.float32(shown)
    return gymnasium.wrappers.TransformObservation(
        env, lambda obs: obs * shown, env.observation_space
    )


gymnasium.register("CartPoleNoVel-v1", lambda: hidden("CartPole-v1", [1, 0, 1, 0]))
gymnasium.register("PendulumNoVel-v1", lambda: hidden("Pendulum-v1", [1, 1, 0]))
