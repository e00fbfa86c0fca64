"""Fits a run's defaults to what its steps cost, and to how many it will get."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import psutil

from ...actors.envs.overlap.timing import Machine, Pace, time_steps
from ...actors.envs.task import Task
from ...core.options import declared
from ..diagnostics.machine import cores, memory_bytes
from ..options.config import Config
from .cores import default_actors, default_threads

# What has been timed, by the task and the most copies that were tried. None: it failed.
Paces = dict[str, Pace | None]

_COPIES_PER_CORE, _MOST_COPIES, _COPIES_PER_ACTOR = 32, 128, 64
# Each copy should get to play a few episodes, of this length unless a time limit says otherwise.
_EPISODES_EACH, _USUAL_EPISODE = 4, 250
# A step that computes for this long dwarfs the learner's work on it.
_COSTLY_SECONDS = 2e-3
# A policy that learns fast may settle before it has met a rare reward. So cheap steps, of which the
# user can have more, must be fewer to count as few.
_FEW_STEPS, _FEW_CHEAP_STEPS = 50_000, 10_000
# The seconds that timing waits for a step, in a run that is to take even fewer.
_LEAST_PATIENCE = 10.0
# The steps a second that learning from few of them can keep up with.
_UNHURRIED = 500
# Whoever sets one of these has said how samples are to be used.
_REUSE = ("batch_size", "epochs", "minibatches", "replay_share", "replay_size", "max_staleness")
_LIMITS = {
    "cores": "more would find no free core",
    "memory": "more would take over half of the free memory",
    "start": "more would take too long to start",
    "failure": "more failed",
    "simulator": "more only waited longer",
}


class Fit(NamedTuple):
    """Defaults that follow from a run's pace and its budget."""

    pace: Pace | None = None
    sizes: Mapping[str, Any] = {}
    kinds: tuple[str, ...] = ()  # more files of defaults
    reasons: tuple[str, ...] = ()  # for the user
    # The options that those files have changed, for a search to start from.
    changed: Mapping[str, Any] = {}

    def having_changed(self, usual: Config, config: Config, had_preset: bool) -> "Fit":
        """With what its `kinds` have made of the usual config."""
        changed = {name: value for name, value in config if value != getattr(usual, name)}
        changed = {"preset": "none", **changed} if had_preset else changed
        if not changed:
            return self
        cause = "Steps are few" if "_few" in self.kinds else "Steps are costly"
        named = [name for name in ("preset", "algo") if name in changed] or changed
        flags = " ".join(f"--{n.replace('_', '-')} {_typed(changed[n])}" for n in named)
        reason = f"{cause}, so it learns more from each: {flags}"
        return self._replace(changed=changed, reasons=(*self.reasons, reason))


NO_FIT = Fit()


def fit(
    config: Config,
    task: Task,
    given: Collection[str],
    paces: Paces,
    *,
    settled: bool,
    has_preset: bool,
) -> Fit:
    """For a config with the usual defaults, unless they are `settled`. It may add to `paces`."""
    pace = _pace(config, task, paces)
    sizes, reasons = _sizes(config, task, pace) if pace else ({}, [])
    if settled or task.compiled or task.game or any(name in given for name in _REUSE):
        return Fit(pace, sizes, (), tuple(reasons))
    waits = pace.waits if pace else bool(config.overlap and task.is_separate)
    kinds = ["_costly"] if waits or (pace and pace.computing >= _COSTLY_SECONDS) else []
    if _expected_steps(config, pace, sizes) <= (_FEW_STEPS if kinds else _FEW_CHEAP_STEPS):
        kinds += ["_few", "_few_and_waiting"] if waits else ["_few"]
    if has_preset and "_few_and_waiting" not in kinds:  # it was tuned for many cheap steps
        kinds = []
    return Fit(pace, sizes, tuple(kinds), tuple(reasons))


def may_switch(config: Config, given: Collection[str]) -> bool:
    """Whether another algorithm may replace the usual one, whose options would not carry over."""
    return not (config.init or any(declared(Config)[name].per_algorithm for name in given))


def _pace(config: Config, task: Task, paces: Paces) -> Pace | None:
    """Only `async` is timed. Another mode takes what an experiment has timed for that."""
    sized = config.overlap is not None and config.envs_per_actor
    # Gymnasium's own tasks and the games are known to compute.
    known = task.random_resets or not task.is_separate
    if known or sized or config.overlap is False or config.step_delay:
        return None
    most = _most_copies(config, task)
    if (key := f"{task.fingerprint}, {most}") not in paces and config.mode == "async":
        machine = Machine(cores(), min(psutil.virtual_memory().available, memory_bytes()))
        patience = min(config.hang_seconds, max(config.seconds or math.inf, _LEAST_PATIENCE))
        paces[key] = time_steps(task, most, machine, patience)
    return paces.get(key)


def _most_copies(config: Config, task: Task) -> int:
    if config.envs_per_actor:  # the number is settled, and one shows whether they wait
        return 1
    most = min(_COPIES_PER_CORE * cores(), _MOST_COPIES)
    episode = min(task.time_limit or _USUAL_EPISODE, 1000)
    return max(min(most, (config.steps or config.budget) // (_EPISODES_EACH * episode)), 4)


def _sizes(config: Config, task: Task, pace: Pace) -> tuple[dict[str, Any], list[str]]:
    """The actors, their environments and the learner's threads, with what to say of them."""
    cost = f"A step waits {_ms(pace.waiting)} and computes for {_ms(pace.computing)}"
    if not pace.waits:
        if pace.computing < _COSTLY_SECONDS:
            return {}, []
        actors = config.actors or default_actors(config, task, pace.computing)
        threads = default_threads(
            config.model_copy(update={"actors": actors}), task, pace.computing
        )
        return {"actors": actors, "learner_threads": threads}, [cost]
    if config.envs_per_actor:
        return {"overlap": config.envs_per_actor > 1}, [cost]
    copies = pace.copies
    if pace.limit == "failure" and config.eval_every:
        copies = max(copies - 1, 1)
    # An actor spends microseconds on a step, unless a CNN or the user's model chooses the action.
    actors = min(cores(), copies) if config.uses_module else math.ceil(copies / _COPIES_PER_ACTOR)
    actors = config.actors or actors
    envs = max(copies // actors, 1)
    sizes = {"actors": actors, "envs_per_actor": envs, "overlap": envs > 1}
    sizes["learner_threads"] = max(cores() - math.ceil(_busy_cores(pace, actors * envs)), 1)
    run = f"{actors * envs} copies run at once" if actors * envs > 1 else "one copy runs"
    why = _LIMITS.get(pace.limit)
    if not why and copies < min(_COPIES_PER_CORE * cores(), _MOST_COPIES):
        why = "more might each get too few of its steps to end an episode"
    return sizes, [f"{cost}, so {run}" + (f"; {why}" if why else "")]


def _busy_cores(pace: Pace, copies: int) -> float:
    """Those that the copies keep busy, beyond a half that the learner can share."""
    return copies * pace.work / (pace.waiting + pace.work) - 0.5


def _expected_steps(config: Config, pace: Pace | None, sizes: Mapping[str, Any]) -> float:
    steps = config.steps or math.inf
    if config.seconds and pace:
        actors = sizes.get("actors") or config.actors or cores()
        each = sizes.get("envs_per_actor") or config.envs_per_actor or 1
        copies = actors * each if pace.waits else actors  # that step at once
        if (rate := copies / (pace.waiting + pace.work)) <= _UNHURRIED:
            steps = min(steps, rate * config.seconds)
    no_stop = not (config.steps or config.seconds) and config.target_return is None
    return config.budget if no_stop else steps


def _typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _ms(seconds: float) -> str:
    return f"{float(f'{1000 * seconds:.2g}'):g} ms"
