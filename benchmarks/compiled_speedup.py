"""Each compiled environment against its Gymnasium twin, under `--preset throughput`."""

import click
from common import print_heading, print_machine, print_row, summary_of

ENVS = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")


@click.command(help=__doc__)
@click.option("--seconds", default=2.5, show_default=True, help="Of each run.")
def main(seconds: float) -> None:
    print_machine()
    print_heading("Environment", "Compiled, steps/s", "`--no-native`", "Ratio")
    for env in ENVS:
        fast, stock = (
            summary_of(env, preset="throughput", seconds=seconds, native=native)["steps_per_second"]
            for native in (True, False)
        )
        print_row(env, f"{fast / 1e6:.2f}M", f"{stock / 1e3:.0f}K", f"{fast / stock:.0f}")


if __name__ == "__main__":
    main()
