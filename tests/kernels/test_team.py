import contextlib
import ctypes
import threading
import time

import numba
import numpy as np
import pytest
from helpers import wait_until

from yimpala.kernels.intrinsics import address_of
from yimpala.kernels.team import TASK, Team, closure, share


@pytest.fixture
def team():
    with contextlib.closing(Team(8)) as team:
        team.start(8)
        yield team


def test_each_task_of_each_job_is_done_once_before_the_next_job(team):
    @numba.njit(nogil=True)
    def task(counts, number, _thread):
        counts[number] += 1

    @numba.njit(nogil=True)
    def lead(board, address, counts):
        job, wrong = closure(address, counts), 0
        for number in range(50_000):
            size = 1 + number % 40
            counts[:] = 0
            share(board, job, size)
            wrong += (counts[:size] != 1).sum() + counts[size:].sum()
        return wrong

    address = address_of(task, (numba.int64[::1], numba.int64, numba.int64))
    assert lead(team.board, address, np.zeros(64, int)) == 0


def test_sleeping_helpers_use_no_core_and_all_wake_for_a_job(team):
    together, threads = threading.Barrier(8), set()

    def meet(_data, _task, thread):
        together.wait(60)
        time.sleep(0.01 * thread)  # so the leader falls asleep too
        threads.add(thread)

    clocks = [time.pthread_getcpuclockid(helper.ident) for helper in team._helpers]
    used = []
    wait_until(
        lambda: used.append(list(map(time.clock_gettime, clocks))) or used[-3:] == [used[-1]] * 3
    )
    task = TASK(meet)
    share(team.board, (ctypes.cast(task, ctypes.c_void_p).value, 0), 8)
    assert threads == set(range(8))
