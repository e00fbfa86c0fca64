"""Adam, gradient clipping and learning-rate schedules."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, ceil_div, joined
from ...kernels.intrinsics import part
from ...kernels.jit import kernel
from ..settings import Settings

BETA2 = 0.999
EPSILON = 1e-5

f32 = np.float32


# The number of parameters that a thread takes at a time.
CHUNK = 2048


class Adam(NamedTuple):
    """The optimiser during an update. A step takes two passes over chunks of the parameters."""

    params: Floats
    moments: Floats  # [2, parameter]
    target_params: Floats  # a slow average of the parameters, or empty
    grads: Floats  # [shard, parameter], padded to cache lines; the first becomes their sum
    squares: Doubles  # [chunk]
    state: Doubles
    lr: float
    beta1: float
    max_norm: float
    tau: float  # the rate of that average
    haste: Floats = np.zeros(0, f32)  # each parameter's multiple of `lr`, unless it is empty

    @classmethod
    def of(
        cls, settings: Settings, params: Floats, moments: Floats, steps: int, env_steps: int
    ) -> "Adam":
        """The optimiser after so many gradient `steps`. The updater gives it its `grads`."""
        state, squares = np.zeros(STATE_SIZE), np.zeros(ceil_div(len(params), CHUNK))
        state[STEPS] = steps
        return cls(
            params=params,
            moments=joined([moments]),  # a copy
            target_params=params[:0],
            grads=moments[:0],
            squares=squares,
            state=state,
            lr=learning_rate(settings, env_steps),
            beta1=settings.momentum,
            max_norm=settings.max_grad_norm,
            tau=settings.tau,
        )


# The entries of `Adam.state`: the gradient steps so far, this update's samples, and for the present
# step the gradient's norm, its shards, and three factors that `prepare` leaves for `step`.
STEPS, SAMPLES, NORM, SHARDS, _SCALE, _RATE, _UNBIAS, STATE_SIZE = range(8)


@kernel
def gather(adam: Adam, chunk: int, _thread: int) -> None:
    """Add up one chunk of the shards' gradients in their order, and note its sum of squares."""
    start = chunk * CHUNK
    n = min(len(adam.params) - start, CHUNK)
    total, squares = part(adam.grads[0], start, n), 0.0
    for shard in range(1, int(adam.state[SHARDS])):
        grad = part(adam.grads[shard], start, n)
        for i in range(n):
            total[i] += grad[i]
    for i in range(n):
        squares += np.float64(total[i]) * total[i]
    adam.squares[chunk] = squares


@kernel
def prepare(adam: Adam, samples: int) -> None:
    """Between `gather` and `step`: count the step, and clip the mean gradient over `samples`."""
    state, squares = adam.state, 0.0
    for chunk in range(len(adam.squares)):
        squares += adam.squares[chunk]
    state[STEPS] += 1
    state[SAMPLES] += samples
    state[NORM] = norm = math.sqrt(squares) / samples
    state[_SCALE] = (1.0 if norm < adam.max_norm else adam.max_norm / norm) / samples
    state[_RATE] = adam.lr / (1 - math.pow(adam.beta1, state[STEPS]))
    state[_UNBIAS] = 1 / (1 - math.pow(BETA2, state[STEPS]))


@kernel
def step(adam: Adam, chunk: int, _thread: int) -> None:
    """Take Adam's step on a chunk of the parameters (Kingma and Ba 2015, algorithm 1)."""
    start, state = chunk * CHUNK, adam.state
    n = min(len(adam.params) - start, CHUNK)
    params, grad = part(adam.params, start, n), part(adam.grads[0], start, n)
    mean, power = part(adam.moments[0], start, n), part(adam.moments[1], start, n)
    haste = part(adam.haste, start, n if len(adam.haste) else 0)
    scale, rate, unbias = f32(state[_SCALE]), f32(state[_RATE]), f32(state[_UNBIAS])
    for i in range(n):
        # The offset keeps a dead unit's moments from decaying into slow subnormal numbers.
        g = grad[i] * scale + f32(1e-15)
        mean[i] += f32(1 - adam.beta1) * (g - mean[i])
        power[i] += f32(1 - BETA2) * (g * g - power[i])
        change = rate * mean[i] / (math.sqrt(power[i] * unbias) + f32(EPSILON))
        change *= haste[i] if len(haste) else f32(1)
        # It must not move what has no gradient, such as a buffer or a frozen parameter.
        params[i] -= f32(0) if abs(mean[i]) < f32(2e-15) else change


@kernel
def step_and_average(adam: Adam, chunk: int, thread: int) -> None:
    """Take a `step`, and move the target weights towards the result (Polyak's average)."""
    step(adam, chunk, thread)
    start = chunk * CHUNK
    n = min(len(adam.params) - start, CHUNK)
    params, average = part(adam.params, start, n), part(adam.target_params, start, n)
    for i in range(n):
        average[i] += f32(adam.tau) * (params[i] - average[i])


def learning_rate(settings: Settings, env_steps: int) -> float:
    """The learning rate after so many steps of the environments."""
    if settings.lr_schedule == "constant" or settings.lr_horizon is None:
        return settings.lr
    done = min(env_steps / settings.lr_horizon, 1.0)
    left = 1 - done if settings.lr_schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return settings.lr * (settings.lr_floor + (1 - settings.lr_floor) * left)
