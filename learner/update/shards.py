"""How rows are cut into minibatches and shards. It depends on sizes alone, never on threads."""

import math
from typing import Any

from ...core.arrays import Bytes, Ints
from ...kernels.jit import kernel
from ...kernels.randomness import Stream, shuffle
from ...replay.columns import GOES_ON

MAX_SHARDS = 64
# Each shard has a gradient of its own. This bounds their numbers in all.
_MOST_NUMBERS = 2**26


def shard_count(rows: int, least_rows: int, parameters: int) -> int:
    """A power of two, which shares out evenly. A larger pass gets more and larger shards."""
    most = min(math.sqrt(rows / 16), rows / least_rows, MAX_SHARDS, _MOST_NUMBERS / parameters)
    return 1 << int(math.log2(max(most, 1)))


@kernel
def split(start: int, stop: int, count: int, ends: Bytes, bounds: Ints) -> int:
    """Write the bounds of about `count` equal parts. Returns how many there are.

    Given `ends`, no part stops inside a stretch.
    """
    bounds[0], parts = start, 0
    for number in range(1, count + 1):
        cut = start + (stop - start) * number // count
        if cut > bounds[parts]:
            while len(ends) and ends[cut - 1] == GOES_ON:
                cut += 1
            parts += 1
            bounds[parts] = cut
    return parts


@kernel
def shuffle_stretches(passes: Any, firsts: Ints, stream: Stream) -> None:
    """Put the rows in a new order, for a recurrent network. `firsts` begin the stretches."""
    shuffle(firsts, stream)
    place = 0
    for first in firsts:
        row, end = first, GOES_ON
        while end == GOES_ON:
            end = passes.context.steps.ends[row]
            passes.order[place], passes.ends[place] = row, end
            place, row = place + 1, row + 1
