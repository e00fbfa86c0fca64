"""A battery that trades on hourly prices, and a rule of thumb: see docs/guides/week.md.

`split` picks the days. The prices are made up, and stand for a file of real ones.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

HOURS, CAPACITY, EFFICIENCY = 24, 3, 0.9
SELL, WAIT, BUY = range(3)
DAYS = {"train": range(300), "valid": range(300, 400), "test": range(400, 500)}


def prices_of(day):
    """Dear in the morning and in the evening, around a level that changes from day to day."""
    rng, hours = np.random.default_rng(day), np.arange(HOURS + 1)
    peaks = 15 * np.exp(-((hours - 8) ** 2) / 6) + 30 * np.exp(-((hours - 19) ** 2) / 6)
    return rng.uniform(25, 55) + peaks + rng.normal(0, 3, HOURS + 1)


class Battery(gymnasium.Env):
    """An episode is a day. It observes the hour, the price and its charge."""

    observation_space = spaces.Box(np.float32([0, 0, 0]), np.float32([HOURS, 200, CAPACITY]))
    action_space = spaces.Discrete(3)

    def __init__(self, split="train"):
        self.days = [prices_of(day) for day in DAYS[split]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prices = self.days[self.np_random.integers(len(self.days))]
        self.hour = self.charge = 0
        return self.observe(), {}

    def step(self, action):
        price, profit = self.prices[self.hour], 0.0
        if action == BUY and self.charge < CAPACITY:
            self.charge, profit = self.charge + 1, -price
        elif action == SELL and self.charge:
            self.charge, profit = self.charge - 1, EFFICIENCY * price
        self.hour += 1
        return self.observe(), profit, self.hour == HOURS, False, {}

    def observe(self):
        return np.float32([self.hour, self.prices[self.hour], self.charge])


def rule(obs):
    """Buy at night, and sell in the evening."""
    hour, _price, _charge = obs
    return BUY if hour < 6 else SELL if hour >= 17 else WAIT
