"""Adam, gradient clipping and learning-rate schedules."""

import math

import numpy as np

from ..core.arrays import Floats
from ..kernels.jit import kernel
from .settings import Settings

BETA2 = 0.999
EPSILON = 1e-5

f32 = np.float32


class Adam:
    """The optimiser during one update."""

    def __init__(self, settings: Settings, moments: Floats, steps: int, env_steps: int) -> None:
        self.moments, self.steps = moments.copy(), steps
        self.samples, self.grad_norm = 0, 0.0
        rate = learning_rate(settings, env_steps)
        self._constants = rate, settings.momentum, settings.max_grad_norm

    def step(self, params: Floats, grad: Floats, samples: int) -> None:
        """Descend a gradient that was summed over so many samples."""
        self.steps += 1
        self.samples += samples
        self.grad_norm = adam(params, self.moments, grad, samples, self.steps, *self._constants)


@kernel
def adam(
    params: Floats,
    moments: Floats,
    grad: Floats,
    samples: int,
    step: int,
    lr: float,
    beta1: float,
    max_norm: float,
) -> float:
    """Step number `step` (from 1) of Kingma and Ba 2015, algorithm 1, on `grad / samples`.

    `moments` is `[2, parameter]`. Returns the norm before clipping.
    """
    squares = 0.0
    for g in grad:
        squares += np.float64(g) * g
    norm = math.sqrt(squares) / samples
    scale = f32(min(max_norm / norm, 1.0) / samples)
    rate = f32(lr / (1 - math.pow(beta1, float(step))))
    unbias = f32(1 / (1 - math.pow(BETA2, float(step))))
    mean, power = moments[0], moments[1]
    for i in range(len(params)):
        # The offset keeps a dead unit's moments from decaying into slow subnormal numbers.
        g = grad[i] * scale + f32(1e-15)
        mean[i] += f32(1 - beta1) * (g - mean[i])
        power[i] += f32(1 - BETA2) * (g * g - power[i])
        change = rate * mean[i] / (math.sqrt(power[i] * unbias) + f32(EPSILON))
        # It must not move what has no gradient, such as a buffer or a frozen parameter.
        params[i] -= f32(0) if abs(mean[i]) < f32(2e-15) else change
    return norm


def learning_rate(settings: Settings, env_steps: int) -> float:
    """The rate after so many steps."""
    if settings.lr_schedule == "constant" or settings.lr_horizon is None:
        return settings.lr
    done = min(env_steps / settings.lr_horizon, 1.0)
    left = 1 - done if settings.lr_schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return settings.lr * (settings.lr_floor + (1 - settings.lr_floor) * left)
