"""The task's own return: the sum of its rewards beneath all wrappers, whatever those do."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ....core.arrays import Doubles
from ..factory import is_vector
from .info import number
from .taps import intercept

# The columns of the table: the return, and 1 unless a wrapper ended the episode before its time.
TASK_RETURN, WHOLE, TASK_COLUMNS = range(3)


class _Meter:
    """Sums an environment's rewards. It replaces `step`, since a wrapper may hold that anyhow."""

    def __init__(self, core: Any) -> None:
        self._step, self._reset, self._depth = core.step, core.reset, 0
        intercept(core, step=self.step, reset=self.reset)
        self.clear()

    def clear(self) -> None:
        self.total, self.steps, self.over = 0.0, 0, False

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._reset, args, kwargs)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = self._call(self._step, args, kwargs)
        if self._depth:  # it calls itself, as for a warm-up or an opponent's move
            return result
        # A wrapper may be what makes a number of the reward, or Gymnasium's five values of fewer.
        reward = number(result[1]) if len(result) == 5 else None
        self.total += math.nan if reward is None else reward
        self.steps += 1
        self.over = reward is not None and bool(result[2] or result[3])
        return result

    def _call(self, method: Any, args: Any, kwargs: Any) -> Any:
        self._depth += 1
        try:
            return method(*args, **kwargs)
        finally:
            self._depth -= 1


class _VectorMeter:
    """Sums the rewards of a vector whose environments cannot be reached one by one."""

    def __init__(self, core: Any) -> None:
        self._step = core.step
        intercept(core, step=self.step)
        self.totals = np.zeros(core.num_envs)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        result = self._step(*args, **kwargs)
        numbers = np.size(result[1]) == len(self.totals)
        self.totals += np.ravel(result[1]) if numbers else math.nan
        return result


def hides_rewards(core: Any) -> bool:
    """Whether this is a vector with wrappers in other processes, where no meter can go."""
    spec = core.spec if isinstance(core, AsyncVectorEnv) else None
    return bool(spec and (spec.kwargs.get("wrappers") or spec.additional_wrappers))


class TaskReturns:
    """Writes each episode's own return to `table`. With no columns there, it does nothing."""

    def __init__(self, table: Doubles, time_limit: int | None) -> None:
        self._table, self._time_limit = table, time_limit or math.inf
        self._meters: list[_Meter] = []
        self._vector: _VectorMeter | None = None

    def attach(self, env: Any) -> None:
        """Start measuring the next lane's environment, or a vector of all of them."""
        core = getattr(env, "unwrapped", env)
        if not self._table.size or hides_rewards(core):
            return
        if isinstance(core, SyncVectorEnv):
            self._meters = [_Meter(one.unwrapped) for one in core.envs]
        elif is_vector(core):
            self._vector = _VectorMeter(core)
        else:
            self._meters.append(_Meter(core))

    def end(self, lane: int) -> None:
        """Write the figures of a lane's episode."""
        if self._meters:
            meter = self._meters[lane]
            self._table[lane] = meter.total, meter.over or meter.steps >= self._time_limit
        elif self._vector:
            self._table[lane] = self._vector.totals[lane], True
        self.clear(lane)

    def clear(self, lane: int) -> None:
        """Forget a lane's episode."""
        if self._meters:
            self._meters[lane].clear()
        elif self._vector:
            self._vector.totals[lane] = 0
