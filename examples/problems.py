"""Ten small planning and control problems, each with the rule that it is usually run by.

From this folder: `yimpala train problems:LostSales --steps 1e5`, and then
`yimpala eval RUN --baseline problems:base_stock`. A rule's defaults are its best parameters.
Queue and Fleet never end, so give `eval` a `--max-steps`.
"""

import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete


class Problem(gymnasium.Env):
    """A problem whose whole state is a tuple of numbers, which is also its observation."""

    start = ()
    horizon = 200  # the steps after which an episode is cut

    def __init__(self):
        self.observation_space = Box(-np.inf, np.inf, (len(self.start),))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.start, 0
        return np.float32(self.state), {}

    def step(self, action):
        self.state, reward = self.advance(*self.state, action)
        self.steps += 1
        return np.float32(self.state), float(reward), self.is_over(), self.steps >= self.horizon, {}

    def is_over(self):
        return False


class LostSales(Problem):
    """Order stock that takes four days to come. Unmet demand is lost (Zipkin 2008)."""

    start, action_space = (5, 5, 5, 5), Discrete(16)

    def advance(self, stock, next_day, in_two_days, in_three_days, order):
        demand = self.np_random.poisson(5)
        left, lost = max(stock - demand, 0), max(demand - stock, 0)
        return (left + next_day, in_two_days, in_three_days, int(order)), -left - 4 * lost


def base_stock(obs, level=25):
    """Order up to a level, counting what is on its way."""
    return int(min(max(level - obs.sum(), 0), 15))


class Bakery(Problem):
    """Order goods that come in two days and keep for two. The oldest are sold first."""

    start, action_space = (0, 4, 4), Discrete(11)

    def advance(self, old, fresh, coming, order):
        demand = self.np_random.poisson(4)
        wasted, beyond_old = max(old - demand, 0), max(demand - old, 0)
        kept, lost = max(fresh - beyond_old, 0), max(beyond_old - fresh, 0)
        return (kept, coming, int(order)), -3 * int(order) - 7 * wasted - kept - 8 * lost


def order_up_to(obs, level=12):
    """Order up to a level, whatever the age of the stock."""
    return int(min(max(level - obs.sum(), 0), 10))


class TwoSuppliers(Problem):
    """Order from a supplier that takes three days, and from a dearer one that takes one."""

    start, action_space = (3, 2, 2), MultiDiscrete([5, 5])

    def advance(self, stock, next_day, in_two_days, orders):
        regular, express = int(orders[0]), int(orders[1])
        left = stock - self.np_random.integers(5)  # below 0, customers wait
        cost = 4 * express + max(left, 0) + 19 * max(-left, 0)
        return (min(max(left + next_day + express, -20), 30), in_two_days, regular), -cost


def single_index(obs, express_level=9, regular_level=13):
    """Order up to two levels of all that is in stock or on its way."""
    express = min(max(express_level - obs.sum(), 0), 4)
    return np.int64([min(max(regular_level - obs.sum() - express, 0), 4), express])


class Queue(Problem):
    """Send each job to one of three servers of unequal speed, or turn it away. It never ends."""

    start, action_space, horizon = (0, 0, 0), Discrete(4), math.inf
    speeds, room = (0.6, 0.3, 0.15), 12

    def advance(self, *state):
        *queues, server = state
        is_taken = server < 3 and queues[server] < self.room
        if is_taken:
            queues[server] += 1
        cost = sum(queues) + 15 * (not is_taken)
        done = [self.np_random.binomial(1, speed) for speed in self.speeds]
        return tuple(max(jobs - one, 0) for jobs, one in zip(queues, done, strict=True)), -cost


def shortest_wait(obs, longest=5.1):
    """Join the server that would finish the job first, unless that would take too long."""
    waits = (obs + 1) / Queue.speeds
    return int(waits.argmin()) if waits.min() <= longest else 3


class Workshop(Problem):
    """One machine makes two products, two units a day. Changing over costs a day."""

    start, action_space = (4, 4, 0), Discrete(3)  # make the first, the second, or nothing

    def advance(self, first, second, set_up_for, make):
        stocks, cost = [first, second], 0
        if make == set_up_for:
            stocks[make] = min(stocks[make] + 2, 20)
        elif make < 2:
            set_up_for, cost = int(make), 3
        for product, rate in enumerate((0.8, 0.5)):
            left = stocks[product] - self.np_random.poisson(rate)
            stocks[product] = max(left, 0)
            cost += 0.3 * max(left, 0) + 10 * max(-left, 0)
        return (*stocks, set_up_for), -cost


def in_turns(obs, first_level=4, second_level=3):
    """Make each product up to its level, and then change over if the other is below its own."""
    levels, own = (first_level, second_level), int(obs[2])
    return own if obs[own] < levels[own] else 1 - own if obs[1 - own] < levels[1 - own] else 2


class Seats(Problem):
    """Sell 20 seats in 30 days. Each day has a price from 40 to 130."""

    start, action_space = (20, 30), Discrete(10)

    def advance(self, seats, days, choice):
        price = 40 + 10 * int(choice)
        sold = min(self.np_random.poisson(4 * math.exp(-price / 45)), seats)
        return (seats - sold, days - 1), price * sold

    def is_over(self):
        return 0 in self.state


def fixed_price(obs, choice=4):
    """Ask the same price on every day."""
    return choice


class Fleet(Problem):
    """Overhaul four machines as they wear. One visit serves any number. It never ends."""

    start, action_space, horizon = (0, 0, 0, 0), MultiBinary(4), math.inf
    broken = 5

    def advance(self, *state):
        *wear, overhaul = state
        cost = 30 * any(overhaul) + 6 * sum(map(int, overhaul))
        for machine in range(4):
            if overhaul[machine]:
                cost, wear[machine] = cost + 40 * (wear[machine] == self.broken), 0
            cost += 25 if wear[machine] == self.broken else 0.3 * wear[machine]
            wear[machine] = min(wear[machine] + self.np_random.binomial(1, 0.2), self.broken)
        return tuple(wear), -cost


def wear_limit(obs, limit=4):
    """Overhaul each machine that has reached a limit."""
    return np.int8(obs >= limit)


class Storage(Problem):
    """Buy and sell energy at a price that follows the hour and wanders. A tenth is lost."""

    start, action_space, horizon = (0, 40, 0), Discrete(3), 240  # sell, wait or buy
    usual = (40, 32, 30, 38, 52, 48, 40, 38, 46, 62, 60, 48)  # every two hours

    def advance(self, hour, price, charge, action):
        moved = min(max(charge + int(action) - 1, 0), 4) - charge
        profit = -price * moved * (1 if moved > 0 else 0.9)
        level = (price - self.usual[hour]) // 5
        level = self.np_random.binomial(2, 0.5 - level / 8) - 1 + level
        hour = (hour + 1) % 12
        return (hour, self.usual[hour] + 5 * level, charge + moved), profit


def two_prices(obs, buy_below=42, sell_above=46):
    """Buy below one price, and sell above another."""
    return 2 if obs[1] < buy_below else 0 if obs[1] > sell_above else 1


class Dryer(Problem):
    """Keep a product's moisture on target. The heat gets there through two slow stages."""

    start, action_space = (0, 0, 0, 0), Box(-5, 5, (1,))
    # The next state is dynamics @ state + effect * heat + noise. Each is a deviation: of the
    # product's moisture, the drum's and the air's temperature, and the feed's moisture.
    dynamics = np.array([[0.8, -0.3, 0, 0.3], [0, 0.7, 0.3, 0], [0, 0, 0.5, 0], [0, 0, 0, 0.95]])
    effect, noise = np.array([0, 0, 0.5, 0]), np.array([0.1, 0, 0, 0.3])
    heat_cost = 0.1

    def advance(self, *state):
        *before, action = state
        heat = min(max(float(action[0]), -5), 5)
        shocks = self.noise * self.np_random.standard_normal(4)
        after = self.dynamics @ before + self.effect * heat + shocks
        return tuple(after), -(before[0] ** 2) - self.heat_cost * heat**2


def proportional(obs, gain=1.3):
    """Heat in proportion to the error."""
    return np.float32([min(max(gain * obs[0], -5), 5)])


class Room(gymnasium.Env):
    """Heat a room for two days at a tariff that triples in the evening. A cold step costs 1.

    It observes the air, the walls, the weather, the time of day and the price. The action is kW.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (6,)), Box(0, 8, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.quarter, self.air, self.walls = 0, 21.0, 20.5
        self.weather = self.np_random.uniform(-2, 10)
        return self.observe(), {}

    def step(self, action):
        power, into_walls = min(max(float(action[0]), 0), 8), 0.8 * (self.air - self.walls)
        self.air += (power - into_walls - 0.2 * (self.air - self.outside)) / 6
        self.air += 0.12 * self.np_random.standard_normal()
        self.walls += into_walls / 32
        info = {"cost": power * self.price / 4, "cold": float(self.air < 20)}
        self.quarter += 1
        return self.observe(), -info["cost"] - info["cold"], False, self.quarter == 192, info

    def observe(self):
        angle = math.tau * self.quarter / 96
        self.outside = self.weather - 4 * math.cos(angle - 0.8)
        self.price = 0.45 if 16 <= self.quarter % 96 / 4 < 21 else 0.15
        clock = math.sin(angle), math.cos(angle)
        return np.float32([self.air, self.walls, self.outside, *clock, self.price])


def thermostat(obs, setpoint=20.4, preheat=6):
    """Make up for the losses, correct the error, and store heat before the dear hours."""
    air, walls, outside, sine, cosine, _ = obs
    is_afternoon = 11.9 <= math.atan2(sine, cosine) % math.tau * 24 / math.tau < 15.9
    power = (
        0.2 * (air - outside) + 0.8 * (air - walls) + 6 * (setpoint + preheat * is_afternoon - air)
    )
    return np.float32([min(max(power, 0), 8)])
