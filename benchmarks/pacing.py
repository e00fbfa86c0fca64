"""What barriers and staleness bounds cost, with simulated environment delays."""

import statistics

import click
from common import print_machine, summary_of


def rate(**options: object) -> float:
    """The median steps/s of three short runs."""
    runs = (summary_of("CartPole-v1", seconds=2, seed=seed, **options) for seed in range(3))
    return statistics.median(summary["steps_per_second"] for summary in runs)


@click.group(help=__doc__)
def main() -> None:
    print_machine()


@main.command()
def barriers() -> None:
    """Steps a second with equal and unequal actors."""
    print(
        "| 4 actors, simulated 2 ms a step | `sync`, steps/s | `async` | Ratio |\n|---|---|---|---|"
    )
    names = {"even": "All equal", "random": "Random delays", "slow-actor": "One 4 times slower"}
    for kind, name in names.items():
        delay = {"actors": 4, "step_delay": 0.002, "delay_kind": kind}
        slow, fast = (rate(mode=mode, **delay) for mode in ("sync", "async"))
        print(f"| {name} | {slow / 1e3:.1f}K | {fast / 1e3:.1f}K | {fast / slow:.2f} |", flush=True)


@main.command()
def bounds() -> None:
    """What `--max-staleness` drops and costs."""
    print("| Algorithm | Bound | Staleness: mean, max | Dropped | Steps/s |\n|---|---|---|---|---|")
    for algo in ("impala", "reinforce"):
        for bound in (0, 1, 4):
            run = summary_of("CartPole-v1", algo=algo, actors=8, max_staleness=bound, steps=1e6)
            staleness, samples = run["staleness"], run["samples"]
            print(
                f"| {algo} | {bound} | {staleness['mean']:.2f}, {staleness['max']} | "
                f"{samples['dropped'] / samples['sent']:.1%} | "
                f"{run['steps_per_second'] / 1e3:.0f}K |",
                flush=True,
            )


if __name__ == "__main__":
    main()
