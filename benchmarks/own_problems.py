"""The defaults against a tuned rule and the optimum, on problems that have no preset.

It needs `pip install or-gym-inventory gym-electric-motor`. As many runs as there are cores share
them. Finished runs are kept in the user's cache folder, so it goes on where it stopped.
"""

import functools
import json
import multiprocessing
import os
import pkgutil
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import click
import exact
import gymnasium
import numpy as np
from common import ROOT, Figure, kept_runs, print_heading, print_machine, print_row, trained
from scipy import stats

import yimpala
from yimpala.trainer.diagnostics.machine import JOBS, cores

sys.path.append(str(ROOT / "examples"))
import problems

ActMany = Callable[[np.ndarray], Any]
STEPS = (100_000, 1_000_000)


def constant_order(_obs):
    """The best of all constant orders, in steps of one unit."""
    return np.int64([18, 16, 17])


def critical_fractile(obs):
    """The quantile of a day's demand at which a unit just pays. Stock does not keep here."""
    price, cost, holding, penalty, mean = obs[:5]
    share = (price - cost + penalty) / (price + penalty + holding + 1e-6)
    return np.float32([max(stats.poisson.ppf(share, mean), 0)])


def motor():
    return gymnasium.make("gym_electric_motor:Cont-CC-PMSM-v0", max_episode_steps=200)


class Problem(NamedTuple):
    env: str
    rule: Callable[[Any], Any] | None
    is_exact: bool = True  # if not, it is scored on episodes
    held_out: bool = False  # from all tuning of the defaults


PROBLEMS = {
    "LostSales": Problem("problems:LostSales", problems.base_stock),
    "TwoSuppliers": Problem("problems:TwoSuppliers", problems.single_index),
    "Queue": Problem("problems:Queue", problems.shortest_wait),
    "Seats": Problem("problems:Seats", problems.fixed_price),
    "Storage": Problem("problems:Storage", problems.two_prices),
    "Dryer": Problem("problems:Dryer", problems.proportional, is_exact=False),
    "Bakery": Problem("problems:Bakery", problems.order_up_to, held_out=True),
    "Workshop": Problem("problems:Workshop", problems.in_turns, held_out=True),
    "Fleet": Problem("problems:Fleet", problems.wear_limit, held_out=True),
    "Room": Problem("problems:Room", problems.thermostat, is_exact=False),
    "Chain": Problem(
        "or_gym_inventory.inventory_management:InvManagementLostSalesEnv", constant_order, False
    ),
    "Motor": Problem("own_problems:motor", None, is_exact=False),
    "Newsvendor": Problem(
        "or_gym_inventory.newsvendor:NewsvendorEnv", critical_fractile, False, held_out=True
    ),
}


@functools.cache
def model_of(name: str) -> exact.Model:
    return exact.Model(pkgutil.resolve_name(PROBLEMS[name].env))


def played(name: str, act_many: ActMany, episodes: int) -> dict[str, float]:
    """The mean return and length of the same episodes for every player, and sums of `info`."""
    envs = [pkgutil.resolve_name(PROBLEMS[name].env)() for _ in range(episodes)]
    seen = {env: env.reset(seed=10_000 + number)[0] for number, env in enumerate(envs)}
    totals = dict.fromkeys(("score", "length", "cost", "cold"), 0.0)
    while seen:
        for env, action in zip(list(seen), act_many(list(seen.values())), strict=True):
            seen[env], reward, *ends, info = env.step(action)
            step = {"score": reward, "length": 1} | (info if name == "Room" else {})
            totals |= {key: totals[key] + float(x) / episodes for key, x in step.items()}
            if any(ends):
                del seen[env]
    return totals


def scored(name: str, act_many: ActMany) -> dict[str, float]:
    if PROBLEMS[name].is_exact:
        return {"score": model_of(name).score(act_many)}
    return played(name, act_many, 30 if name == "Motor" else 200)


def rule_score(name: str) -> dict[str, float] | None:
    rule = PROBLEMS[name].rule
    return rule and scored(name, lambda rows: list(map(rule, rows)))


def optimum(name: str) -> float | None:
    if name == "Dryer":
        return scored(name, exact.linear_quadratic(problems.Dryer))["score"]
    if name == "LostSales":  # no optimal order goes beyond either limit (Morton 1971)
        return model_of(name).optimum(lambda x, order: order <= min(8, max(30 - sum(x), 0)))
    return model_of(name).optimum() if PROBLEMS[name].is_exact else None


def ours(name: str, steps: int, seed: int) -> dict[str, float]:
    with trained(PROBLEMS[name].env, steps=steps, seed=seed) as result:
        return scored(name, yimpala.load(result).act_many)


def theirs(name: str, algo: str, seed: int) -> dict[str, float]:
    """Stable-Baselines3's defaults under VecNormalize, at the fewer steps."""
    import stable_baselines3
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    torch.set_num_threads(1)
    env = VecNormalize(DummyVecEnv([pkgutil.resolve_name(PROBLEMS[name].env)]))
    model = getattr(stable_baselines3, algo)("MlpPolicy", env, seed=seed).learn(STEPS[0])

    def act_many(rows: Any) -> Any:
        actions = model.predict(env.normalize_obs(np.array(rows)), deterministic=True)[0]
        return actions.astype(env.action_space.dtype)

    return scored(name, act_many)


def kept(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function's result, from the cache folder if it is there. Only ours depend on the commit."""
    folder = kept_runs() if function is ours else kept_runs().parents[1]
    file = folder / "own-problems" / f"{'-'.join(map(str, [function.__name__, *arguments]))}.json"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(function(*arguments)))
    return json.loads(file.read_text())


def peers_of(name: str) -> list[str]:
    """The peer's algorithms that take a problem's spaces."""
    env = pkgutil.resolve_name(PROBLEMS[name].env)()
    if not isinstance(env.observation_space, gymnasium.spaces.Box):
        return []
    return ["PPO", "DQN"] if isinstance(env.action_space, gymnasium.spaces.Discrete) else ["PPO"]


def style_of(score: float) -> str:
    return ",.0f" if abs(score) >= 1000 else "#.4g"


def cell(name: str, runs: list[dict[str, float]], gap: tuple[float, float] | None) -> Figure:
    """The median score, with the share of the gap that it closes, or a problem's own figures."""
    score, *others = (statistics.median(run[key] for run in runs) for key in runs[0])
    note = f", {(score - gap[0]) / (gap[1] - gap[0]):.0%}" if gap and score >= gap[0] else ""
    if name == "Room":
        note = f", cost {others[1]:.1f}, cold {others[2] / others[0]:.1%}"
    elif name == "Motor":
        note = f", length {others[0]:.0f}"
    is_unbounded = score == -np.inf
    scores = [max(run["score"], -1e9) for run in runs]
    return "runs away" if is_unbounded else Figure(scores, style_of(score), "median", note)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(PROBLEMS)))
@click.option("--seeds", default=5, show_default=True)
@click.option("--peer-seeds", default=3, show_default=True)
def main(names: tuple[str, ...], seeds: int, peer_seeds: int) -> None:
    print_machine()
    print_heading("Problem", "Rule", "Optimum", "100K", "1M", "SB3's PPO, 100K", "Its DQN, 100K")
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        os.environ[JOBS] = str(cores())
        for name in names or PROBLEMS:
            columns = [[(ours, name, steps, seed) for seed in range(seeds)] for steps in STEPS]
            columns += [[(theirs, name, x, n) for n in range(peer_seeds)] for x in peers_of(name)]
            known = [pool.submit(kept, function, name) for function in (rule_score, optimum)]
            runs = [[pool.submit(kept, *job) for job in column] for column in columns if column]
            rule, best = (future.result() for future in known)
            gap = (rule["score"], best) if best else None
            cells = [cell(name, [future.result() for future in own], gap) for own in runs]
            print_row(
                name + (", held out" if PROBLEMS[name].held_out else ""),
                cell(name, [rule], None) if rule else "",
                format(best, style_of(best)) if best else "",
                *cells,
                *[""] * (4 - len(cells)),
            )


if __name__ == "__main__":
    main()
