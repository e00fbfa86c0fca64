"""What barriers and staleness bounds cost, with simulated environment delays."""

import statistics

import click
from common import Figure, print_heading, print_machine, print_row, summary_of


def rate(**options: object) -> Figure:
    """The steps/s of three short runs."""
    runs = (summary_of("CartPole-v1", seconds=2, seed=seed, **options) for seed in range(3))
    return Figure([summary["steps_per_second"] for summary in runs], shown="median")


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
def barriers() -> None:
    """Steps a second with equal and unequal actors."""
    print_heading("4 actors, simulated 2 ms a step", "`sync`, steps/s", "`async`", "Ratio")
    names = {"even": "All equal", "random": "Random delays", "slow-actor": "One 4 times slower"}
    for kind, name in names.items():
        delay = {"actors": 4, "step_delay": 0.002, "delay_kind": kind}
        slow, fast = (rate(mode=mode, **delay) for mode in ("sync", "async"))
        ratio = statistics.median(fast.values) / statistics.median(slow.values)
        print_row(name, slow, fast, f"{ratio:.2f}")


@main.command()
def bounds() -> None:
    """What `--max-staleness` drops and costs."""
    print_heading("Algorithm", "Bound", "Staleness: mean, max", "Dropped", "Steps/s")
    for algo in ("impala", "reinforce"):
        for bound in (0, 1, 4):
            run = summary_of("CartPole-v1", algo=algo, actors=8, max_staleness=bound, steps=1e6)
            staleness, samples = run["staleness"], run["samples"]
            print_row(
                algo,
                bound,
                f"{staleness['mean']:.2f}, {staleness['max']}",
                f"{samples['dropped'] / samples['sent']:.1%}",
                f"{run['steps_per_second'] / 1e3:.0f}K",
            )


if __name__ == "__main__":
    main()
