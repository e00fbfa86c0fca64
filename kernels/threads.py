"""Holds libraries to one thread. Their own threads would spin on the cores that actors need."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

Value = TypeVar("Value")


def shared(
    enter: Callable[[], contextlib.AbstractContextManager[Value]],
) -> Callable[[], contextlib.AbstractContextManager[Value]]:
    """Share a context that changes the whole process: the first user enters, the last leaves."""
    lock, held, users = threading.Lock(), contextlib.ExitStack(), list[Value]()

    @contextlib.contextmanager
    def use() -> Iterator[Value]:
        with lock:
            users.append(value := users[0] if users else held.enter_context(enter()))
        try:
            yield value
        finally:
            with lock:
                users.pop()
                if not users:
                    held.close()

    return use


@shared
@contextlib.contextmanager
def _process_wide() -> Iterator[None]:
    """Limit BLAS in a thread of its own, since only the thread that set a limit may lift it."""
    with ThreadPoolExecutor(1) as owner:
        limit = owner.submit(threadpool_limits, 1, "blas").result()
        try:
            yield
        finally:
            owner.submit(limit.restore_original_limits).result()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, for the process and, as MKL needs, for this thread too."""
    with _process_wide(), threadpool_limits(1, "blas"):
        yield
