"""BLAS is held to one thread while any run is going, and no longer."""

import threading
from concurrent.futures import ThreadPoolExecutor

import threadpoolctl


def test_overlapping_runs_give_blas_its_threads_back(train):
    def threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    train(steps=1)
    before = threads()
    both, first_done = threading.Barrier(2), threading.Event()

    def second(_row):
        both.wait(60)
        return first_done.wait(60)

    with ThreadPoolExecutor(1) as pool:
        later = []

        def first(_row):
            later.append(pool.submit(train, steps=1, callback=second))
            both.wait(60)

        train(steps=1, callback=first)
        during = threads()
        first_done.set()
        later[0].result()
        assert (during, threads()) == ({1}, before)
