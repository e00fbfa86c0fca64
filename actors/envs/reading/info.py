"""The user's own figures: entries of `info`, gathered into one number for each episode."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import Doubles
from ....core.errors import InputError, suggestion

SUCCESS = "is_success"
# A key that so many steps have lacked is probably misspelt.
_PATIENCE_STEPS = 500


class InfoKey(NamedTuple):
    """The name of an entry of `info`, and how its values over an episode become one number."""

    name: str
    how: str  # last, sum or mean; or `unasked`, which looks at the last step only

    @classmethod
    def parse(cls, text: str) -> "InfoKey":
        """Read KEY, KEY:sum or KEY:mean."""
        name, colon, how = (part.strip() for part in text.rpartition(":"))
        name, how = (name, how) if colon else (how, "last")
        if not name or how not in ("last", "sum", "mean"):
            raise ValueError("write KEY, KEY:sum or KEY:mean")
        return cls(name, how)


class InfoLog:
    """Follows the episodes of a batch of environments, and writes their figures to `table`."""

    def __init__(self, keys: Sequence[InfoKey], table: Doubles) -> None:
        self._keys, self._table = keys, table
        self.asked = [(n, key) for n, key in enumerate(keys) if key.how != "unasked"]
        self._totals = [[0.0] * len(keys) for _ in table]
        self._counts = [[0] * len(keys) for _ in table]
        self._unseen, self._steps, self._ended = {key.name for _, key in self.asked}, 0, False
        self._example: Mapping[str, Any] = {}

    def step(self, lane: int, info: Mapping[str, Any]) -> None:
        """Add one step's `info` to a lane's episode. Needed only if keys were `asked` for."""
        totals, counts = self._totals[lane], self._counts[lane]
        self._steps, self._example = self._steps + 1, info
        for n, (name, how) in self.asked:
            if (given := info.get(name)) is not None:
                self._unseen.discard(name)
                if (value := number(given)) is None or math.isinf(value):
                    raise InputError(
                        f"--info needs one finite number, but {name} is {given!r:.80}."
                    )
                if math.isfinite(value):
                    totals[n] = value if how == "last" else totals[n] + value
                    counts[n] += 1

    def end(self, lane: int, info: Mapping[str, Any]) -> None:
        """Write the figures of the episode whose last step had this `info`."""
        for n, (name, how) in enumerate(self._keys):
            total, count = self._totals[lane][n], self._counts[lane][n]
            if how == "unasked":
                value = number(info[name]) if isinstance(info, Mapping) and name in info else None
                total = math.nan if value is None else value
            elif how != "sum":
                total = total / (count if how == "mean" else 1) if count else math.nan
            self._table[lane, n] = total
        self._ended = True
        self.clear(lane)

    def clear(self, lane: int) -> None:
        """Forget a lane's episode."""
        if self.asked:
            self._totals[lane], self._counts[lane] = [0.0] * len(self._keys), [0] * len(self._keys)

    def notices(self) -> list[str]:
        """A warning for each key that was asked for and has not come."""
        if not (self._unseen and self._ended and self._steps >= _PATIENCE_STEPS):
            return []
        known = list(map(str, self._example))
        return [missing(name) + suggestion(name, known) for name in sorted(self._unseen)]


def named_figures(keys: Sequence[InfoKey], row: Sequence[float]) -> dict[str, float]:
    """An episode's row of an `InfoLog`'s table, by name, without the entries that it lacked."""
    return {key.name: value for key, value in zip(keys, row, strict=False) if math.isfinite(value)}


def missing(name: str) -> str:
    """The warning for a key that was asked for, and that no step has given."""
    return f"Warning: no step's info has held {name!r} so far."


def of_lane(info: Any, lane: int) -> dict[str, Any]:
    """One environment's entries, out of a vector's dict of rows or its list of dicts."""
    if not isinstance(info, Mapping):
        return dict(info[lane] or {})
    listed = (key for key, values in info.items() if _has_row(values, lane))
    return {
        key: info[key][lane] for key in listed if f"_{key}" not in info or info[f"_{key}"][lane]
    }


def final_of_lane(info: Any, lane: int) -> dict[str, Any]:
    """One environment's entries for its episode's last step, even if it is reset already."""
    if isinstance(info, Mapping):
        return of_lane(info.get("final_info", info), lane)
    return dict(info[lane].get("final_info", info[lane]))


def _has_row(values: Any, lane: int) -> bool:
    rows = isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.ndim > 0)
    return rows and len(values) > lane


def number(value: Any) -> float | None:
    """A value as a float, if it is one number or an array of one; otherwise None."""
    try:
        return None if isinstance(value, str) else float(getattr(value, "item", lambda: value)())
    except (TypeError, ValueError):
        return None
