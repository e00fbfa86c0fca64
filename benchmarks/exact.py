"""Exact scores and optima of the problems in examples/problems.py, by dynamic programming.

The model is read from a problem's own `advance`, by playing each outcome of its random draws.
A score is the long-run reward a step or, for a problem that ends, the expected return.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import linalg, sparse, stats

State = tuple[int, ...]
_NEGLIGIBLE = 1e-8
_STEPS = 1500  # after which a policy's states are as they will stay
_MOST_STATES = 40_000


@functools.cache
def _chances(distribution: Any, *parameters: float) -> list[tuple[int, float]]:
    chances = distribution.pmf(np.arange(100), *parameters)
    chances[chances < _NEGLIGIBLE] = 0
    return [(value, chance) for value, chance in enumerate(chances / chances.sum()) if chance]


class _Draws:
    """Stands in for a generator. It follows a script, and notes the branches beyond that."""

    def __init__(self, script: tuple[int, ...], branches: list[tuple[int, ...]]) -> None:
        self._script, self._branches, self._made, self.chance = script, branches, 0, 1.0

    def poisson(self, mean: float) -> int:
        return self._draw(_chances(stats.poisson, mean))

    def binomial(self, tries: int, chance: float) -> int:
        return self._draw(_chances(stats.binom, tries, chance))

    def integers(self, count: int) -> int:
        return self._draw(_chances(stats.randint, 0, count))

    def _draw(self, options: list[tuple[int, float]]) -> int:
        if self._made == len(self._script):
            self._branches += [(*self._script, other) for other in range(1, len(options))]
            self._script += (0,)
        value, chance = options[self._script[self._made]]
        self._made, self.chance = self._made + 1, self.chance * chance
        return value


class Model:
    """A problem's states, numbered as they are met, and what each action does in them."""

    def __init__(self, problem: type) -> None:
        self._env = problem()
        self.states: list[State] = [self._env.start]
        self._numbers = {self._env.start: 0}
        self.ends = problem.is_over.__qualname__ != "Problem.is_over"

    @functools.cache  # noqa: B019
    def outcomes(self, state: int, action: Any) -> tuple[float, list[int], list[float]]:
        """The mean reward, the states that may follow, and their chances. An end has no state."""
        env, branches, mean, following = self._env, [()], 0.0, dict[int, float]()
        while branches:
            env._np_random = draws = _Draws(branches.pop(), branches)
            env.state, reward = env.advance(*self.states[state], action)
            mean += draws.chance * reward
            if not env.is_over():
                number = self._numbers.setdefault(env.state, len(self.states))
                if number == len(self.states):
                    self.states.append(env.state)
                following[number] = following.get(number, 0) + draws.chance
        return mean, list(following), list(following.values())

    def score(self, act_many: Callable[[np.ndarray], Any]) -> float:
        """The score of a policy, or minus infinity if its states grow without bound."""
        known: dict[int, Any] = {}
        shares, total = np.ones(1), 0.0
        for step in range(_STEPS):
            # Growing the tables costs far more than a step, so that is done ever more seldom.
            likely = (
                np.flatnonzero(shares > _NEGLIGIBLE).tolist() if step < 40 or step % 20 == 0 else []
            )
            if new := [state for state in likely if state not in known]:
                if len(known) > _MOST_STATES:
                    return -math.inf
                actions = act_many(np.float32([self.states[state] for state in new]))
                for state, action in zip(new, np.asarray(actions).tolist(), strict=True):
                    known[state] = self.outcomes(state, _hashable(action))
                rewards, moves = self._tables(list(known.values()))
                places, moves = np.array(list(known)), moves.T
                shares = np.pad(shares, (0, len(self.states) - len(shares)))
            moving = shares[places]  # the rest waits until it is large enough to count
            moving /= 1 if self.ends else 2  # or a problem with a clock would never settle
            total += rewards @ moving
            shares[places] -= moving
            shares += moves @ moving
        return float(total if self.ends else rewards @ moving / moving.sum())

    def optimum(self, is_sensible: Callable[[State, Any], bool] = lambda *_: True) -> float:
        """The best score, by value iteration over the sensible actions."""
        met, firsts, rows = {0: 0}, [], []
        for state in (queue := [0]):
            firsts.append(len(rows))
            for action in self._actions():
                if is_sensible(self.states[state], action):
                    rows.append(self.outcomes(state, action))
                    queue += [x for x in rows[-1][1] if met.setdefault(x, len(met)) >= len(queue)]
        rewards, moves = self._tables(rows)
        moves, values = moves[:, queue], np.zeros(len(queue))
        while True:
            gains = np.maximum.reduceat(rewards + moves @ values, firsts) - values
            if (abs(gains).max() if self.ends else np.ptp(gains)) < 1e-6:
                return float(values[0] if self.ends else gains[0])
            values += gains / 2

    def _actions(self) -> Iterator[Any]:
        match space := self._env.action_space:
            case spaces.Discrete():
                return iter(range(space.n))
            case spaces.MultiBinary():
                return itertools.product((0, 1), repeat=space.n)
        return itertools.product(*map(range, space.nvec))

    def _tables(self, rows: list[Any]) -> tuple[np.ndarray, Any]:
        """Each row's mean reward, and its chances of each state."""
        rewards, states, chances = zip(*rows, strict=True)
        starts = np.cumsum([0, *map(len, states)])
        entries = list(itertools.chain(*chances)), list(itertools.chain(*states)), starts
        return np.array(rewards), sparse.csr_array(entries, (len(rows), len(self.states)))


def linear_quadratic(problem: Any) -> Callable[[Any], Any]:
    """The optimal policy of a linear problem whose cost is its first state's square, and heat."""
    a, b, costs = problem.dynamics, problem.effect[:, None], np.diag([1.0, 0, 0, 0])
    p = linalg.solve_discrete_are(a, b, costs, [[problem.heat_cost]])
    gains = b.T @ p @ a / (problem.heat_cost + b.T @ p @ b)
    return lambda rows: -np.array(rows) @ gains.T


def _hashable(action: Any) -> Any:
    return tuple(action) if isinstance(action, list) else action
