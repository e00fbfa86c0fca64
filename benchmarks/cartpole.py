"""How reliably CartPole-v1 is solved, and whether it stays solved. Name cases to run only those."""

import statistics

import click
from common import print_heading, print_machine, print_row, trained

import yimpala

CASES = {
    "impala": {},
    "reinforce": {"algo": "reinforce", "hidden": 32, "activation": "relu"},
    "throughput": {"preset": "throughput"},
    "2-actors": {"actors": 2},
    "4-actors": {"actors": 4},
    "16-actors": {"actors": 16},
    "10M-steps": {"steps": 10_000_000},
}


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seeds", default=10, show_default=True)
def main(cases: tuple[str, ...], seeds: int) -> None:
    print_machine()
    print_heading(
        "Options", "Solved", "`eval` ≥ 475", "Steps to solve: median, most", "Seconds: median"
    )
    for case in cases or CASES:
        solved, confirmed = [], 0
        for seed in range(seeds):
            with trained("CartPole-v1", seed=seed, **CASES[case]) as result:
                solved += [result.summary] if result.summary["solved"] else []
                confirmed += yimpala.evaluate(result)["mean_return"] >= 475
        steps = [summary["steps_to_target"] for summary in solved] or [float("nan")]
        seconds = [summary["seconds_to_target"] for summary in solved] or [float("nan")]
        flags = " ".join(f"--{name} {value}" for name, value in CASES[case].items())
        print_row(
            f"`{flags}`" if flags else "none",
            f"{len(solved)} of {seeds}",
            f"{confirmed} of {seeds}",
            f"{statistics.median(steps) / 1e3:,.0f}K, {max(steps) / 1e3:,.0f}K",
            f"{statistics.median(seconds):.2f}",
        )


if __name__ == "__main__":
    main()
