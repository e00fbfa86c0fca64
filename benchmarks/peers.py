"""yimpala against its peers, side by side. The contests are in sides/contests.toml.

Each peer is installed from its packages into an environment of its own, under the user's cache
folder. RLlib runs in a network namespace, which takes root. rl-tools is compiled here, which takes
Linux, g++, Python's headers and OpenBLAS: on Debian, `apt-get install g++ python3-dev
libopenblas-dev`.
"""

import contextlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import gymnasium
import numpy as np
import platformdirs
from common import Figure, print_heading, print_machine, print_row
from hosts import HEAD, Hosts
from sides.trial import stock_score

import yimpala

SIDES = Path(__file__).parent / "sides"
CONTESTS = tomllib.loads((SIDES / "contests.toml").read_text())
PACKAGES = CONTESTS.pop("packages")
HOME = platformdirs.user_cache_path("yimpala-peers")
Table = dict[str, Any]

# Every side gets to keep its bytecode and its compiled code.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(HOME / "jax-cache")


def python_of(side: str) -> Path:
    """The side's interpreter, with its packages installed."""
    if side not in PACKAGES:
        return Path(sys.executable)
    python, installed = HOME / side / "bin/python", HOME / side / "installed.txt"
    wanted = " ".join([sys.base_prefix, *PACKAGES[side]])  # builds of Python differ in speed
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", "--clear", HOME / side], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*pip, *PACKAGES[side]], check=True)
        installed.write_text(wanted)
    return python


def policy_in(folder: Path) -> Callable[[Any], Any]:
    """The likeliest action of the policy that a side left behind."""
    if (folder / "run").exists():
        return yimpala.load(folder / "run").act
    *hidden, top, bias = np.load(folder / "policy.npz").values()

    def act(x: Any) -> int:
        for matrix, offset in zip(hidden[::2], hidden[1::2], strict=True):
            x = np.tanh(matrix @ x + offset)
        return int((top @ x + bias).argmax())

    return act


def trial(contest: Table, row: Table, seed: int) -> dict[str, float]:
    """Launch a side once. A solve that was not reached or not confirmed takes infinitely long."""
    job = {"target": None, "seconds": None} | contest | row | {"seed": seed, "rows": None}
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "job.json").write_text(json.dumps(job))
        command = [python_of(row["side"]), SIDES / f"{row.get('script', row['side'])}.py", folder]
        if row.get("cold"):
            command = ["env", f"NUMBA_CACHE_DIR={folder}", *command]
        log = stack.enter_context((folder / "log").open("w"))
        options = {"stdout": log, "stderr": log, "cwd": folder}
        hosts = Hosts(stack, 0) if row["side"] == "rllib" else None
        launched = time.time()
        process = (
            hosts.popen(HEAD, *command, **options)
            if hosts
            else subprocess.Popen(command, **options)
        )
        if process.wait():
            raise click.ClickException(f"{row['name']} failed:\n{(folder / 'log').read_text()}")
        result = json.loads((folder / "result.json").read_text())
        times = {"Seconds from the first step": result["seconds"]}
        times["Seconds from launch"] = result["ended"] - launched
        if "steps" in job:
            if "score" not in result:
                result["score"] = stock_score(gymnasium.make(job["env"]), policy_in(folder))
            return times | {"Score": result["score"]}
        if job["target"] is None:
            return {"Steps/s": result["steps"] and result["steps"] / result["seconds"]}
        solved = result["solved"]
        if (
            solved
            and (score := stock_score(gymnasium.make(job["env"]), policy_in(folder)))
            < job["target"]
        ):
            solved, claim = False, f"{row['name']}, seed {seed}, after {result['seconds']:.3g} s"
            print(f"Not confirmed: {claim}, scored {score:.0f}", file=sys.stderr)
    return {name: seconds if solved else math.inf for name, seconds in times.items()}


def lead(figure: str, ours: float, theirs: float) -> float:
    """How many times faster yimpala was."""
    return ours / theirs if figure == "Steps/s" else 1 if ours == theirs else theirs / ours


def chosen_rows(contest: Table, only: tuple[str, ...]) -> list[Table]:
    return [row for row in contest["rows"] if not only or row["side"] in only]


@click.group(help=__doc__)
def main() -> None:
    print_machine()


contest_argument = click.argument("name", type=click.Choice(list(CONTESTS)))
only_option = click.option("--only", multiple=True, type=click.Choice(["ours", *PACKAGES]))


@main.command()
@contest_argument
@only_option
@click.option("--repeats", default=5, show_default=True)
def run(name: str, only: tuple[str, ...], repeats: int) -> None:
    """Run a contest's rows in turn, seed by seed, and compare like with like."""
    contest = CONTESTS[name]
    rows = chosen_rows(contest, only)
    for row in rows:
        if not row.get("cold"):
            trial(contest, row | {"seconds": 0.01}, 0)  # fills its caches
    results: list[list[dict[str, float]]] = [[] for _ in rows]
    for seed, (row, found) in itertools.product(range(repeats), zip(rows, results, strict=True)):
        found.append(trial(contest, row, seed))
        print(f"{row['name']}, {row['kind']}, seed {seed}: {found[-1]}", file=sys.stderr)

    figures = [figure for figure in results[0][0] if figure != "Score"]
    is_scored = "steps" in contest
    heads = ["System", "Environment", *(h for figure in figures for h in (figure, "Lead"))]
    print_heading(*heads, *(["Score"] if is_scored else []))
    ours: dict[str, list[dict[str, float]]] = {}
    for row, found in zip(rows, results, strict=True):
        cells, rival = [row["name"], row["kind"]], ours.get(row["kind"], [])
        if row["side"] == "ours":
            ours[row["kind"]], rival = rival or found, []
        for figure in figures:
            pairs = zip(rival, found, strict=False)
            leads = [lead(figure, mine[figure], theirs[figure]) for mine, theirs in pairs]
            cells += [Figure([one[figure] for one in found]), Figure(leads) if leads else ""]
        if is_scored:
            cells.append(Figure([one["Score"] for one in found], ",.0f"))
        print_row(*cells)
    for row in rows:
        packages = " ".join(PACKAGES.get(row["side"], ()))
        print(f"\n{row['name']}, {row['kind']}: {row['settings']} {packages}")
    limit = f"{contest['steps']:,} steps" if is_scored else f"{contest['seconds']} s"
    print(f"\nRuns stop after {limit} unless a row says otherwise.")


@main.command()
@contest_argument
@only_option
@click.option("--repeats", default=3, show_default=True)
def tune(name: str, only: tuple[str, ...], repeats: int) -> None:
    """Try each row's `tried` values one at a time, keeping those that help, on other seeds."""
    contest = CONTESTS[name]

    def cost(row: Table) -> float:
        found = [trial(contest, row, 100 + seed) for seed in range(repeats)]
        figure, values = next(iter(found[0])), [next(iter(one.values())) for one in found]
        print(f"{row['name']}, {row['settings']}: {Figure(values)}", flush=True)
        return statistics.median(values) * (-1 if figure == "Steps/s" else 1)

    for row in (row for row in chosen_rows(contest, only) if "tried" in row):
        best = cost(row)
        for key, values in row["tried"].items():
            for value in [value for value in values if value != row["settings"][key]]:
                other = row | {"settings": row["settings"] | {key: value}}
                if (found := cost(other)) < best:
                    best, row = found, other
        print(f"Best for {row['name']}, {row['kind']}: {row['settings']}\n", flush=True)


if __name__ == "__main__":
    main()
