"""Gymnasium's classic-control tasks, compiled. Tests compare them with it, step for step."""

from math import cos, pi, sin

import numpy as np
from numpy.random import Generator

from ....core.arrays import Doubles, Floats
from ....kernels.jit import exact_kernel
from .env import CompiledEnv


@exact_kernel
def _whole_state(state: Doubles, obs: Floats) -> None:
    for i in range(len(state)):
        obs[i] = state[i]


@exact_kernel
def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


class CartPole(CompiledEnv):
    """A pole on a cart (Barto, Sutton and Anderson 1983), with Florian's 2005 equations."""

    state = np.zeros(4)  # position, speed, angle, spin
    observe = staticmethod(_whole_state)

    @staticmethod
    @exact_kernel
    def start(state: Doubles, rng: Generator) -> None:
        for i in range(4):
            state[i] = rng.uniform(-0.05, 0.05)

    @staticmethod
    @exact_kernel
    def advance(state: Doubles, action: Doubles, rng: Generator) -> tuple[float, bool]:
        pole, mass, half_length, dt = 0.1, 1.1, 0.5, 0.02
        position, speed, angle, spin = state[0], state[1], state[2], state[3]
        sine, cosine = sin(angle), cos(angle)
        force = 10.0 if action[0] == 1 else -10.0
        push = (force + pole * half_length * (spin * spin) * sine) / mass
        inertia = half_length * (4 / 3 - pole * (cosine * cosine) / mass)
        turn = (9.8 * sine - cosine * push) / inertia
        state[0] = position + dt * speed
        state[1] = speed + dt * (push - pole * half_length * turn * cosine / mass)
        state[2] = angle + dt * spin
        state[3] = spin + dt * turn
        return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > 24 * pi / 360


@exact_kernel
def _start_in_valley(state: Doubles, rng: Generator) -> None:
    state[0], state[1] = rng.uniform(-0.6, -0.4), 0.0


@exact_kernel
def _drive(state: Doubles, thrust: float, goal: float) -> bool:
    speed = _within(state[1] + (thrust - 0.0025 * cos(3 * state[0])), -0.07, 0.07)
    state[0] = _within(state[0] + speed, -1.2, 0.6)
    state[1] = 0.0 if state[0] == -1.2 and speed < 0 else speed
    return bool(state[0] >= goal and state[1] >= 0)


class MountainCar(CompiledEnv):
    """A weak car in a valley (Moore 1990)."""

    state = np.zeros(2)  # position, speed
    start, observe = staticmethod(_start_in_valley), staticmethod(_whole_state)

    @staticmethod
    @exact_kernel
    def advance(state: Doubles, action: Doubles, rng: Generator) -> tuple[float, bool]:
        return -1.0, _drive(state, (action[0] - 1) * 0.001, 0.5)


class MountainCarContinuous(MountainCar):
    """A weak car in a valley, with a throttle that costs fuel."""

    @staticmethod
    @exact_kernel
    def advance(state: Doubles, action: Doubles, rng: Generator) -> tuple[float, bool]:
        arrived = _drive(state, _within(action[0], -1.0, 1.0) * 0.0015, 0.45)
        state[0], state[1] = np.float32(state[0]), np.float32(state[1])  # as Gymnasium keeps them
        return (100.0 if arrived else 0.0) - 0.1 * action[0] * action[0], arrived


class Pendulum(CompiledEnv):
    """A pendulum to swing up and hold with a weak motor."""

    state = np.zeros(2)  # angle from upright, spin

    @staticmethod
    @exact_kernel
    def start(state: Doubles, rng: Generator) -> None:
        state[0], state[1] = rng.uniform(-pi, pi), rng.uniform(-1.0, 1.0)

    @staticmethod
    @exact_kernel
    def advance(state: Doubles, action: Doubles, rng: Generator) -> tuple[float, bool]:
        angle, spin, torque = state[0], state[1], _within(action[0], -2.0, 2.0)
        tilt = (angle + pi) % (2 * pi) - pi
        state[1] = _within(spin + (15 * sin(angle) + 3 * torque) * 0.05, -8.0, 8.0)
        state[0] = angle + state[1] * 0.05
        return -(tilt * tilt + 0.1 * spin * spin + 0.001 * torque * torque), False

    @staticmethod
    @exact_kernel
    def observe(state: Doubles, obs: Floats) -> None:
        obs[0], obs[1], obs[2] = cos(state[0]), sin(state[0]), state[1]


_Four = tuple[float, float, float, float]


@exact_kernel
def _acrobot_rates(state: Doubles, along: _Four, dt: float, torque: float) -> _Four:
    """The derivative at `state + dt * along`, for links of unit mass, length and inertia."""
    shoulder, elbow = state[0] + dt * along[0], state[1] + dt * along[1]
    swing, bend = state[2] + dt * along[2], state[3] + dt * along[3]
    sine, cosine = sin(elbow), cos(elbow)
    whole, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    lower = 4.9 * sin(shoulder + elbow)
    upper = 14.7 * sin(shoulder) + lower - bend * sine * (0.5 * bend + swing)
    bending = torque + coupling / whole * upper - 0.5 * swing * swing * sine - lower
    bending /= 1.25 - coupling * coupling / whole
    return swing, bend, -(coupling * bending + upper) / whole, bending


class Acrobot(CompiledEnv):
    """Two links with a motor at the elbow (Sutton and Barto 1998), integrated by Runge-Kutta."""

    state = np.zeros(4)  # two angles, then their speeds

    @staticmethod
    @exact_kernel
    def start(state: Doubles, rng: Generator) -> None:
        for i in range(4):
            state[i] = np.float32(rng.uniform(-0.1, 0.1))

    @staticmethod
    @exact_kernel
    def advance(state: Doubles, action: Doubles, rng: Generator) -> tuple[float, bool]:
        dt, torque = 0.2, action[0] - 1
        k1 = _acrobot_rates(state, (0.0, 0.0, 0.0, 0.0), 0.0, torque)
        k2 = _acrobot_rates(state, k1, dt / 2, torque)
        k3 = _acrobot_rates(state, k2, dt / 2, torque)
        k4 = _acrobot_rates(state, k3, dt, torque)
        for i in range(4):
            state[i] += dt / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i])
        for i in range(2):
            if abs(state[i]) > pi:
                state[i] = (state[i] + pi) % (2 * pi) - pi
        state[2], state[3] = _within(state[2], -4 * pi, 4 * pi), _within(state[3], -9 * pi, 9 * pi)
        raised = -cos(state[0]) - cos(state[0] + state[1]) > 1
        return (0.0 if raised else -1.0), raised

    @staticmethod
    @exact_kernel
    def observe(state: Doubles, obs: Floats) -> None:
        for i in range(2):
            obs[2 * i], obs[2 * i + 1], obs[4 + i] = cos(state[i]), sin(state[i]), state[2 + i]
