"""Return against an injected lag on CartPole-v1, with and without the off-policy correction.

Runs are `sync`, so staleness equals the lag once that many versions exist.
"""

from pathlib import Path

import click
from common import ROOT, Figure, print_heading, print_machine, print_row, summary_of

from yimpala.experiments.analysis.estimates import estimate
from yimpala.report.colours import COLOURS
from yimpala.report.plots.style import picture

LAGS = (0, 1, 2, 4, 8, 16, 32, 64)
CORRECTIONS = {
    "V-trace with the floor (default)": {},
    "V-trace alone": {"rho_floor": 0},
    "no correction": {"correction": "none"},
    "no correction, one minibatch": {"correction": "none", "minibatches": 1},
}


@click.command(help=__doc__)
@click.option("--seeds", default=10, show_default=True)
@click.option("--out", default=ROOT / "docs/lag.png", type=Path, show_default=True)
def main(seeds: int, out: Path) -> None:
    print_machine()
    print_heading("Simulated lag", *CORRECTIONS)
    table = []
    for lag in LAGS:
        common = {"mode": "sync", "lag": lag, "steps": 1e6}
        runs = (
            [summary_of("CartPole-v1", seed=seed, **common, **options) for seed in range(seeds)]
            for options in CORRECTIONS.values()
        )
        returns = [[run["mean_return"] for run in column] for column in runs]
        table.append(list(map(estimate, returns)))
        print_row(lag, *(Figure(values, ".0f", "interval") for values in returns))

    footer = f"Median of {seeds} seeds with its 95% bootstrap interval. benchmarks/lag.py"
    with picture(out, "CartPole-v1, impala: return after 1M steps", footer, 1, 1) as [axes]:
        for name, column, colour in zip(
            CORRECTIONS, zip(*table, strict=True), COLOURS, strict=False
        ):
            medians, lows, highs = zip(*((e.median, e.low, e.high) for e in column), strict=True)
            axes.plot(list(map(str, LAGS)), medians, "o-", color=colour, label=name)
            axes.fill_between(range(len(LAGS)), lows, highs, color=colour, alpha=0.18, linewidth=0)
        axes.set(xlabel="simulated lag, in versions", ylabel="mean return", ylim=(0, 520))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(CORRECTIONS))


if __name__ == "__main__":
    main()
