"""`--preset throughput` on CartPole, as a share of what the cores could multiply.

The limit is cores x one core's large float32 matmul rate, over the FLOP of a step: a forward
pass to act, then a forward and two backward products to learn.
"""

import statistics
import time

import click
import numpy as np
from common import Figure, print_heading, print_machine, print_row, summary_of
from threadpoolctl import threadpool_limits

from yimpala.trainer.diagnostics.machine import cores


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
        limit, *ours = speeds(width, repeats, seconds)
        shares = (f" ({statistics.median(rates) / statistics.median(limit):.0%})" for rates in ours)
        cells = (Figure(r, shown="median", note=s) for r, s in zip(ours, shares, strict=True))
        print_row(f"2x{width}", Figure(limit, shown="median"), *cells)


def speeds(width: int, repeats: int, seconds: float) -> list[list[float]]:
    """Steps a second at the limit, and of each algorithm."""
    flop = 4 * 2 * (4 * width + width * width + width * 3)
    options = {"preset": "throughput", "hidden": (width, width), "seconds": seconds}
    rates: dict[str, list[float]] = {"limit": [], "impala": [], "reinforce": []}
    for seed in range(repeats):
        rates["limit"].append(cores() * matmul_rate() / flop)
        for algo in ("impala", "reinforce"):
            summary = summary_of("CartPole-v1", algo=algo, seed=seed, **options)
            rates[algo].append(summary["steps_per_second"])
    return list(rates.values())


if __name__ == "__main__":
    main()
