"""Chooses every option that the user has left unset: the algorithm, its defaults and the sizes."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ...actors.envs.factory import EnvSource, find_source
from ...actors.envs.pace import Pace
from ...actors.envs.task import Task
from ...core.arrays import ceil_div
from ...core.errors import InputError
from ...learner.algorithm import algorithm_named
from ..options.checking import validate
from ..options.config import STOPS, Config, inherited_options
from ..storage.folder import RunFolder
from .copies import least_unroll
from .cores import default_actors
from .defaults import presets
from .defaults.layering import FROM_BATCH, Defaults, minibatches_for
from .defaults.tables import Setting
from .fitting import Fit, fit
from .models import reads_with_mlp
from .plan import task_of, with_fitting_buffer

# These choose the environment and its preset, so they are checked before the rest.
_FIRST_OPTIONS = (
    *inherited_options("environment"),
    *("algo", "native", "engine", "model", "hang_seconds", "best_by", "images", "recurrent"),
    *("hindsight", "policies", "central_critic", "self_play", "adaptive", "init", *STOPS),
    *("overlap", "action_mask"),
)
# A run with held-out data is evaluated this many times or, if it has no `steps`, every few batches.
_EVALUATIONS, _EVALUATED_BATCHES = 20, 10


class Draft(NamedTuple):
    """A config that has its defaults, but not yet its sizes and stop rules."""

    config: Config
    defaults: dict[str, Setting]  # beneath the user's options
    fit: Fit


class Chooser(NamedTuple):
    """What the choice of a run's options depends on, apart from the pace of its steps."""

    first: Config  # only its `_FIRST_OPTIONS` count
    task: Task
    given: Mapping[str, Any]
    preset: str | None

    @classmethod
    def of(cls, env: EnvSource | None, given: dict[str, Any], preset: str | None) -> "Chooser":
        """Make the environment, as the given options and the preset shape it, and inspect it."""
        # A function makes the environment as the user wants it, unless a preset is asked for.
        named = validate({"env": given.get("env")}).env
        env_id = named and getattr(find_source(named), "id", None)
        if not preset and presets.is_for_others(env_id, given["env_args"]):
            preset = "none"
        given = presets.shaping(preset, env_id) | given
        first = validate({name: given[name] for name in _FIRST_OPTIONS if name in given})
        task = task_of(first, env)
        if task.game and task.game.offers_masks and "action_mask" not in given:
            given["action_mask"], first = True, first.model_copy(update={"action_mask": True})
            task = task.asking_for(True, first.info_keys())
        if task.normalises:
            raise InputError(
                f"{task.factory.name} is wrapped in {task.normalises}, whose statistics would "
                "differ in each copy and be missing from the saved policy. Leave it out, with any "
                "wrapper that clips its results: yimpala normalises observations itself, and saves "
                "how."
            )
        if run := validate({"init": given.get("init")}).init:
            task = task.read_like(RunFolder(run).policy())
        elif reads_with_mlp(first, task.overall_spaces[0]):
            task = task.with_digits()  # any other model is promised Gymnasium's own code
        if algorithm_named(first.algo).fine_tuned_by:
            raise InputError(f"{first.algo} learns from a dataset. Use `yimpala pretrain`.")
        return cls(first, task, given, preset)

    def draft(self, pace: Pace | None, adds_copies: bool) -> Draft:
        """Fill in the defaults, for steps of this pace if it is known."""
        config, defaults = self.defaults().layered()
        fitted = fit(config, self.task, pace, adds_copies)
        if fitted.steps:
            config, defaults = self.defaults().layered(fitted.steps)
        unset = {name: x for name, x in fitted.sizes.items() if getattr(config, name) is None}
        return Draft(config.model_copy(update=unset), defaults, fitted)

    def defaults(self) -> Defaults:
        """The task's recipe and preset."""
        first, task, given, preset = self
        return Defaults.of(first, given, task.overall_spaces, task.id, preset, task)

    def complete(
        self, draft: Draft, typed: Collection[str], adds_copies: bool
    ) -> tuple[Config, Fit]:
        """Give a draft its sizes and stop rules. `typed` names the options of the call itself."""
        config, fitted, task, given = draft.config, draft.fit, self.task, self.given
        # As copies are added, the run changes its unroll itself.
        settled = {*given, "unroll"} if adds_copies and config.overlap else given
        derived = _sizes(config, task, settled) | {"overlap": bool(config.overlap)}
        if all(getattr(config, stop) is None for stop in STOPS):
            target = None if "target_return" in given else task.threshold  # given as "none"
            derived |= {"steps": config.budget, "target_return": target}
        if config.lr_horizon is None and (steps := derived.get("steps", config.steps)):
            # Unless it is to settle by its end, a short run is the start of a full one.
            settles = config.adaptive or config.average_weights
            derived["lr_horizon"] = steps if settles else max(steps, config.budget)
        follows_batch = draft.defaults.get("minibatches", Setting(0, "")).origin == FROM_BATCH
        if follows_batch and "batch_size" in derived and "minibatches" not in given:
            derived["minibatches"] = minibatches_for(derived["batch_size"])
        derived["episode_cap"] = config.episode_cap or task.time_limit or 1000
        config = with_evaluations(validate(dict(config) | derived), typed)
        if "replay_size" not in given and (smaller := with_fitting_buffer(config, task)) != config:
            reason = f"The memory here has room for a --replay-size of {smaller.replay_size:,}"
            return smaller, fitted._replace(reasons=(*fitted.reasons, reason))
        return config, fitted


def with_evaluations(config: Config, given: Collection[str]) -> Config:
    """A config with periodic evaluations if it has held-out data, to choose the best policy by."""
    if config.eval_every or not config.eval_env_args:
        return config
    if "eval_every" in given:
        raise InputError("Held-out data needs eval_every. To do without, give --eval-env-arg none.")
    every = config.steps // _EVALUATIONS if config.steps else _EVALUATED_BATCHES * config.batch_size
    return config.model_copy(update={"eval_every": max(every, 1)})


def _sizes(config: Config, task: Task, given: Collection[str]) -> dict[str, Any]:
    """Choose sizes such that a batch is one trajectory of each actor, however many there are.

    In a `crowded` run, more environments get shorter unrolls before the batch grows.
    """
    actors = config.actors or default_actors(config, task)
    if task.vector_size and config.envs_per_actor not in (None, task.vector_size):
        raise InputError(
            f"envs_per_actor is {config.envs_per_actor}, but {task.factory.name} makes a vector "
            f"of {task.vector_size} environments. Leave it unset."
        )
    # A simulated delay is per batch of environments: shrinking those would undo more actors.
    sharers = 2 if config.step_delay else actors
    share = ceil_div(config.fresh_size, sharers * config.unroll * task.lanes)
    envs = task.vector_size or config.envs_per_actor or share
    sizes = {"actors": actors, "envs_per_actor": envs, "queue_size": config.queue_size or actors}
    unroll = config.unroll
    envs *= task.lanes
    overflows = sharers * unroll > config.fresh_size  # even with one environment each
    crowded = config.replay_share or config.overlap or task.game or overflows
    if "unroll" not in given and not algorithm_named(config.algo).needs_stretches:
        # A larger batch would mean fewer versions.
        sizes["unroll"] = unroll = min(max(config.batch_size // (actors * envs), 1), unroll)
    elif "unroll" not in given and crowded:
        least = least_unroll(config)
        sizes["unroll"] = unroll = max(ceil_div(config.fresh_size, actors * envs), least)
    if "batch_size" not in given:
        one_each = actors * envs * unroll
        if one_each > config.fresh_size:
            sizes["batch_size"] = int(one_each / (1 - config.replay_share))
    return sizes
