"""`--preset throughput` on CartPole, as a share of what the cores could multiply.

The limit is cores x one core's large float32 matmul rate, over the FLOP of a step: a forward
pass to act, then a forward and two backward products to learn.
"""

import statistics
import time

import click
import numpy as np
from common import print_heading, print_machine, print_row, summary_of
from threadpoolctl import threadpool_limits

from yimpala.trainer.diagnostics.machine import cores
from yimpala.trainer.display import brief


def matmul_rate(size: int = 2048) -> float:
    """One core's best FLOP/s of a few tries."""
    a, out = np.ones((2, size, size), np.float32)
    seconds = []
    with threadpool_limits(1):
        for _ in range(4):
            start = time.perf_counter()
            np.matmul(a, a, out=out)
            seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


@click.command(help=__doc__)
@click.option("--repeats", default=3, show_default=True)
@click.option("--seconds", default=3.0, show_default=True, help="Of each run.")
def main(repeats: int, seconds: float) -> None:
    print_machine()
    print_heading("Network", "Limit, steps/s", "`impala`", "`reinforce`")
    for width in (64, 256):
        limit, *ours = medians(width, repeats, seconds)
        cells = (f"{brief(rate)} ({rate / limit:.0%})" for rate in ours)
        print_row(f"2x{width}", brief(limit), *cells)


def medians(width: int, repeats: int, seconds: float) -> list[float]:
    """Steps a second at the limit, and of each algorithm."""
    flop = 4 * 2 * (4 * width + width * width + width * 3)
    options = {"preset": "throughput", "hidden": (width, width), "seconds": seconds}
    rates: dict[str, list[float]] = {"limit": [], "impala": [], "reinforce": []}
    for seed in range(repeats):
        rates["limit"].append(cores() * matmul_rate() / flop)
        for algo in ("impala", "reinforce"):
            summary = summary_of("CartPole-v1", algo=algo, seed=seed, **options)
            rates[algo].append(summary["steps_per_second"])
    return [statistics.median(values) for values in rates.values()]


if __name__ == "__main__":
    main()
