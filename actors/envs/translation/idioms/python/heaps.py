"""The modules `heapq` and `bisect`. A heap's list may be looked at, so items move as in `heapq`."""

import bisect
import heapq
import operator
from typing import Any

from ...operations.registry import idiom


def _raise_item(heap: Any, top: int, at: int) -> None:
    item = heap[at]
    while at > top and item < heap[(at - 1) // 2]:
        heap[at], at = heap[(at - 1) // 2], (at - 1) // 2
    heap[at] = item


def _sink_item(heap: Any, top: int) -> None:
    item, at = heap[top], top
    while (child := 2 * at + 1) < len(heap):
        child += child + 1 < len(heap) and not heap[child] < heap[child + 1]
        heap[at], at = heap[child], child
    heap[at] = item
    _raise_item(heap, top, at)


@idiom(heapq.heappush, splits=False)
def _heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    _raise_item(heap, 0, len(heap) - 1)


@idiom(heapq.heappop)
def _heappop(heap: Any) -> Any:
    last = heap.pop()
    return heapq.heapreplace(heap, last) if heap else last


@idiom(heapq.heapreplace, splits=False)
def _heapreplace(heap: Any, item: Any) -> Any:
    least, heap[0] = heap[0], item
    _sink_item(heap, 0)
    return least


@idiom(heapq.heappushpop, splits=False)
def _heappushpop(heap: Any, item: Any) -> Any:
    return heapq.heapreplace(heap, item) if heap and heap[0] < item else item


@idiom(heapq.heapify)
def _heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink_item(heap, top)


@idiom(heapq.nsmallest)
def _nsmallest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key)[: max(n, 0)]


@idiom(heapq.nlargest)
def _nlargest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted(iterable, key=key, reverse=True)[: max(n, 0)]


def _bisection(search: Any, insert: Any, is_left: bool) -> None:
    @idiom(search)
    def place(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
        if lo < 0:
            raise ValueError
        low, high = operator.index(lo), len(a) if hi is None else operator.index(hi)
        while low < high:
            middle = (low + high) // 2
            item = a[middle] if key is None else key(a[middle])
            is_after = item < x if is_left else not x < item
            low, high = (middle + 1, high) if is_after else (low, middle)
        return low

    @idiom(insert)
    def put_in_place(a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> None:
        a.insert(search(a, x if key is None else key(x), lo, hi, key=key), x)


_bisection(bisect.bisect_left, bisect.insort_left, is_left=True)
_bisection(bisect.bisect_right, bisect.insort_right, is_left=False)
