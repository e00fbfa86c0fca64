"""Makes and seeds generators in translated code, as a `reset` may. Python does the seeding."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.utils import seeding

from .machine.code import load, store
from .machine.heap import LAYOUT, ORIGIN_SHIFT, admit, allocate, layout_of, site_here, store_value
from .machine.kinds import INT, MISSING
from .machine.values import NONE, UNSET, Value, const, integer
from .operations.fields import store_field
from .operations.outside import call_back
from .operations.registry import idiom, primitive
from .state.objects import BITS, SPARE_NORMAL
from .state.world import World, world

Generator, RandomState = np.random.Generator, np.random.RandomState
_GLOBAL = np.random.mtrand._rand  # which the functions of `np.random` draw from
# Where each keeps the second of a pair of normal numbers.
_SPARES = {RandomState: SPARE_NORMAL, random.Random: "gauss_next"}


def _seeder(known: World, cls: Any) -> Callable[[int, Any], Any]:
    """A function that seeds the generator of an origin, or a new one for the origin 0.

    It returns the generator's origin, and where its bits come from.
    """

    def seed(origin: int, value: Any) -> Any:
        image = known.image
        if origin:
            image.origins[origin].seed(value)
        else:
            origin = len(image.origins)
            image.origins.append((np.random.default_rng if cls is Generator else cls)(value))
            image.generators.append(known.bits_of(image.origins[origin]))
        known.lend(image.origins[origin])
        return origin, int(known.attribute(image.origins[origin], BITS))

    known.seeds_generators = True
    return seed


def _seeded(cls: Any, origin: Value, seed: Value) -> list[Value]:
    return call_back(_seeder(world(), cls), [origin, seed], (0, 0), "seeding").fields


@primitive()
def _new(cls: Value, seed: Value) -> Value:
    """A new generator of this class."""
    origin, bits = _seeded(cls.constant, const(0), seed)
    site = site_here(cls.constant)
    own: dict[Any, Value] = {BITS: bits} | (
        {_SPARES[site.cls]: NONE} if site.cls in _SPARES else {}
    )
    for name, value in own.items():  # first, or they would get room for being missing
        admit(site.contents.cells[name], INT if name == BITS else value.kind)
    cells = dict(site.contents.cells)
    kinds = [cell.read() if name in own else admit(cell, MISSING) for name, cell in cells.items()]
    block, start = allocate((layout := layout_of(kinds))[0], layout), 0
    for key, kind in zip(cells, kinds, strict=True):
        store_value(own.get(key, UNSET), kind, block, start)
        start += kind.width
    store(block, LAYOUT, load(block, LAYOUT) | origin.word * 2**ORIGIN_SHIFT)
    return Value(site, [block])


@primitive()
def _seed_again(generator: Value, seed: Value) -> None:
    """Seed a generator that is there."""
    world().field(generator.kind, BITS).read()
    _seeded(generator.cls, integer(load(generator.word, LAYOUT) >> ORIGIN_SHIFT), seed)
    store_field(generator, _SPARES[generator.cls], NONE)


@idiom(np.random.default_rng)
def _default_rng(seed: Any = None) -> Any:
    return seed if isinstance(seed, Generator) else _new(Generator, seed)


@idiom(RandomState)
def _random_state(seed: Any = None) -> Any:
    return _new(RandomState, seed)


@idiom(random.Random)
def _random(x: Any = None) -> Any:
    return _new(random.Random, x)


@idiom(RandomState.seed, random.Random.seed)
def _seed(generator: Any, seed: Any = None) -> None:
    _seed_again(generator, seed)


@idiom(np.random.seed)
def _seed_global(seed: Any = None) -> None:
    _seed_again(_GLOBAL, seed)


@idiom(seeding.np_random)
def _np_random(seed: Any = None) -> Any:
    if seed is None:  # whose entropy has 128 bits. What stands for it can only be dropped.
        return _new(Generator, None), iter(())
    if not isinstance(seed, int) or seed < 0:
        raise ValueError
    return _new(Generator, seed), seed
