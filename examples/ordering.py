"""Mixed actions, which supplier and how much: `python examples/ordering.py`.

A shop orders fresh stock each morning. Prices and demand change daily, a supplier may be closed,
and what is not sold is thrown away.
"""

import gymnasium
import numpy as np
from gymnasium import spaces

import yimpala

SUPPLIERS, SALE_PRICE, DAYS = 3, 2.0, 30


class Ordering(gymnasium.Env):
    observation_space = spaces.Dict(
        prices=spaces.Box(0.5, 1.5, (SUPPLIERS,)), demand=spaces.Box(20, 80, (1,))
    )
    action_space = spaces.Dict(supplier=spaces.Discrete(SUPPLIERS), amount=spaces.Box(0, 100, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.morning()

    def step(self, action):
        amount = float(action["amount"][0]) if self.open[action["supplier"]] else 0.0
        profit = SALE_PRICE * min(amount, self.demand) - self.prices[action["supplier"]] * amount
        self.day += 1
        obs, info = self.morning()
        return obs, profit, self.day == DAYS, False, info

    def morning(self):
        rng = self.np_random
        self.prices, self.demand = rng.uniform(0.5, 1.5, SUPPLIERS), rng.uniform(20, 80)
        self.open = np.arange(SUPPLIERS) != rng.integers(2 * SUPPLIERS)
        obs = {"prices": np.float32(self.prices), "demand": np.float32([self.demand])}
        return obs, {"action_mask": {"supplier": self.open}}  # the amount needs no mask


if __name__ == "__main__":
    run = yimpala.train(Ordering, action_mask=True, gamma=0, steps=60_000, mode="sync")
    obs = {"prices": [1.2, 0.6, 0.9], "demand": [40]}
    for opened in ([1, 1, 1], [1, 0, 1]):
        order = yimpala.load(run).act(obs, {"supplier": opened})
        print(f"Open {opened}: order {order['amount'][0]:.0f} from supplier {order['supplier']}")
