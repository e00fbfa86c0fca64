"""How rows are cut into minibatches and shards. It depends on sizes alone, never on threads."""

import math
from typing import Any

from ...core.arrays import Bytes, Ints
from ...kernels.jit import kernel
from ...kernels.randomness import Stream, shuffle
from ...replay.columns import GOES_ON

MAX_SHARDS = 64
# Kernels pad their rows to whole vectors, and no processor's are longer than this.
SHARD_UNIT = 16
# Each shard has a gradient of its own. This bounds their numbers in all.
_MOST_NUMBERS = 2**26


def shard_count(rows: int, least_rows: int, parameters: int) -> int:
    """The shards for a pass over `rows`: a power of two, so that they share out evenly."""
    most = min(math.sqrt(rows / 16), rows / least_rows, MAX_SHARDS, _MOST_NUMBERS / parameters)
    return 1 << int(math.log2(max(most, 1)))


@kernel
def split(start: int, stop: int, count: int, unit: int, ends: Bytes, bounds: Ints) -> int:
    """Write to `bounds` about `count` equal slices from `start` to `stop`. Returns how many.

    All but the last are multiples of `unit`. Given `ends`, none stops inside a stretch instead.
    """
    bounds[0], made = start, 0
    for number in range(1, count + 1):
        cut = start + (stop - start) * number // count
        cut -= (cut - start) % unit if number < count else 0
        if cut > bounds[made]:
            while len(ends) and ends[cut - 1] == GOES_ON:
                cut += 1
            made += 1
            bounds[made] = cut
    return made


@kernel
def shuffle_stretches(passes: Any, firsts: Ints, stream: Stream) -> None:
    """Shuffle whole stretches, for a recurrent network. `firsts` are their first rows."""
    shuffle(firsts, stream)
    place = 0
    for first in firsts:
        row, end = first, GOES_ON
        while end == GOES_ON:
            end = passes.context.steps.ends[row]
            passes.order[place], passes.ends[place] = row, end
            place, row = place + 1, row + 1
