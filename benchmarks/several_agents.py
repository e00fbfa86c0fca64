"""How well the defaults play known games. It needs `pip install pygame-ce mpe2 open-spiel`."""

import random
import sys

import click
from common import Figure, print_heading, print_machine, print_row, trained
from peers import SIDES

import yimpala

sys.path.append(str(SIDES))


def policies(run: yimpala.Result) -> dict[str, yimpala.Policy]:
    return {agent: yimpala.load(run, agent=agent) for agent in run.summary["agents"]}


def tictactoe(seed: int) -> dict[str, float]:
    from opponents import lost_to_perfect_play

    with trained("classic/tictactoe-v3", self_play=True, seconds=120, seed=seed) as run:
        lost, _ = lost_to_perfect_play(policies(run))
    return {"Games lost, of all that a perfect player can choose, from both seats": lost}


def connect_four(seed: int) -> dict[str, float]:
    from opponents import two_ply

    random.seed(seed)
    with trained("classic/connect_four-v3", self_play=True, seconds=590, seed=seed) as run:
        return {
            f"Wins against {name}, % of 1,000": yimpala.evaluate(
                run, against=opponent, episodes=1000
            )["wins"]
            / 10
            for name, opponent in (("a random player", "random"), ("a two-ply search", two_ply))
        }


def kuhn_poker(seed: int) -> dict[str, float]:
    from opponents import KuhnPoker, exploitability

    with trained(KuhnPoker, self_play=True, seed=seed) as run:
        return {"Exploitability, in chips a hand": exploitability(policies(run))}


def simple_spread(seed: int) -> dict[str, float]:
    with trained("mpe2:simple_spread_v4", central_critic=True, steps=3e6, seed=seed) as run:
        played = yimpala.evaluate(run, episodes=300)["mean_return"]
        return {"Return in training": run.summary["mean_return"], "Return in `eval`": played}


GAMES = {
    "tictactoe": (tictactoe, "`--self-play`, 2 minutes", 2),
    "connect_four": (connect_four, "`--self-play`, 590 s", 1),
    "kuhn_poker": (kuhn_poker, "`--self-play`, 1M steps", 3),
    "simple_spread": (simple_spread, "`--central-critic`, 3M steps", 1),
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(GAMES)))
@click.option("--seeds", type=int, help="Unset: 1 to 3, by how long a game takes.")
def main(names: tuple[str, ...], seeds: int | None) -> None:
    print_machine()
    print_heading("Game", "Options", "Seeds", "Measure", "Result")
    for name in names or GAMES:
        measure, options, usual = GAMES[name]
        runs = [measure(seed) for seed in range(seeds or usual)]
        for what in runs[0]:
            print_row(name, options, len(runs), what, Figure([run[what] for run in runs], ".3g"))


if __name__ == "__main__":
    main()
