"""Gymnasium spaces as plain data, so that a policy file needs no pickle."""

from typing import Any, cast

import msgspec
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from . import Space
from .digits import InDigits, recast


class StoredSpace(msgspec.Struct, frozen=True, omit_defaults=True):
    """The name of a space's class, and what its constructor needs."""

    kind: str
    arrays: tuple[NDArray[Any], ...] = ()
    parts: tuple["StoredSpace", ...] = ()
    names: tuple[str | int, ...] = ()


def store(space: Space) -> StoredSpace:
    """Describe a supported space."""
    if isinstance(space, InDigits):
        return StoredSpace("InDigits", parts=(store(recast(space, in_digits=False)),))
    match space:
        case spaces.Box():
            return StoredSpace("Box", (space.low, space.high))
        case spaces.Discrete():
            return StoredSpace("Discrete", (np.asarray(space.n), np.asarray(space.start)))
        case spaces.MultiDiscrete():
            return StoredSpace("MultiDiscrete", (space.nvec, space.start))
        case spaces.MultiBinary():
            return StoredSpace("MultiBinary", (np.array(space.shape),))
        case spaces.Text():
            lengths = np.array([space.min_length, space.max_length])
            return StoredSpace("Text", (lengths,), names=tuple(space.character_list))
        case spaces.Dict():
            return StoredSpace("Dict", (), tuple(map(store, space.values())), tuple(space.keys()))
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return StoredSpace(kind, parts=tuple(map(store, space.spaces)))
    raise ValueError(f"cannot store the space {space}")


def restore(stored: StoredSpace) -> Space:
    """Rebuild a space."""
    parts = list(map(restore, stored.parts))
    names: Any = stored.names
    match stored.kind, stored.arrays:
        case "Box", (low, high):
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete", (n, start):
            # Only later Gymnasiums take a dtype, and only they can have stored another.
            dtype: dict[str, Any] = {} if n.dtype == np.int64 else {"dtype": n.dtype}
            return spaces.Discrete(int(n), start=int(start), **dtype)
        case "MultiDiscrete", (nvec, start):
            return spaces.MultiDiscrete(nvec, dtype=nvec.dtype.type, start=start)
        case "MultiBinary", (shape,):
            return spaces.MultiBinary(int(shape[0]) if len(shape) == 1 else shape.tolist())
        case "Text", (lengths,):
            return spaces.Text(int(lengths[1]), min_length=int(lengths[0]), charset="".join(names))
        case "InDigits", () if [x.kind for x in stored.parts] in (["Discrete"], ["MultiDiscrete"]):
            return cast(Space, recast(parts[0], in_digits=True))
        case "Dict", ():
            return spaces.Dict(list(zip(names, parts, strict=True)))
        case "Tuple", ():
            return spaces.Tuple(parts)
        case "OneOf", ():
            return spaces.OneOf(parts)
    raise ValueError(f"unknown space {stored.kind!r}")
