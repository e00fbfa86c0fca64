"""The plan of a run: a resolved config, in the forms that the roles take."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...actors.delay import Delay
from ...actors.envs.describing import Compiling, describe
from ...actors.envs.factory import EnvFactory, EnvSource, find_source, preprocessed, same_id
from ...actors.envs.gym.hindsight import check_goals
from ...actors.envs.pace import Overlap, Pace
from ...actors.envs.task import Task
from ...actors.spec import PolicySpec, RolloutSpec
from ...core.errors import InputError, warn
from ...core.imports import need
from ...learner.algorithm import Algorithm, algorithm_of
from ...policy.network import Network
from ...policy.parts.model_classes import CNNS, MLPS
from ...policy.spaces import check_alike, leaves_of, observation_size
from ...policy.spaces.images import is_image
from ...policy.stored import StoredPolicies, StoredPolicy
from ...policy.weights import Weights, narrowing, same_policy
from ...replay.columns import sizes_of
from ...replay.queue import PATIENCE, QueueRules
from ...replay.schedule import Schedule
from ...replay.sources import TransitionReplay
from ..diagnostics.machine import memory_bytes
from ..options.config import ARGUMENTS, Config, says_none
from ..options.env_args import with_booleans
from ..options.masking import without_credentials
from ..options.texts import arguments_text
from ..progress.counters import Asked
from ..progress.objective import Objective
from ..progress.returns import Target
from ..storage.folder import RunFolder
from .copies import Adding, growth_of
from .defaults.origins import Origins
from .fitting import NO_FIT, Fit
from .games import check_game, describe_game
from .memory import Memory, check_widths, estimate_memory, fitting_replay_size
from .models import describe_model, network_of

# Fewer steps take Python less time than translating does.
TRANSLATED_FROM = 20_000


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that is decided about a run. The driver holds the whole, and each role gets its part."""

    config: Config
    networks: tuple[Network, ...]  # of each policy
    rollouts: RolloutSpec
    schedule: Schedule
    delay: Delay
    queue: QueueRules
    memory: Memory
    warnings: tuple[str, ...] = ()
    fit: Fit = NO_FIT  # the defaults that follow from its pace and its budget
    measured_target: Target | None = None  # an experiment's target, which stops no run
    held_out: Task | None = None  # what evaluations are on, if not on its own task
    adding: Adding | None = None  # set if the run may add copies of its environment
    asked: Asked = dataclasses.field(default_factory=Asked)
    origins: Origins | None = None  # unless its config is a stored one
    # Only in a provisional plan: maps a measured pace to the options that it changes, and why.
    sizer: Callable[[Pace], tuple[Mapping[str, Any], Fit]] | None = None

    @classmethod
    def of(
        cls, config: Config, task: Task, held_out: Task | None = None, adding: Adding | None = None
    ) -> "Plan":
        """The plan of a config that `resolve` has filled in."""
        actors, envs, queue_size = config.actors, config.envs_per_actor, config.queue_size
        if not (actors and envs and queue_size and config.episode_cap):
            raise InputError("The run's config.toml has lost some of its values.")
        if config.tensorboard:
            need("tensorboard.summary.writer.record_writer", "--tensorboard")
        check_game(config, task)
        networks = tuple(_network(config, own) for own in task.each)
        unroll = config.episode_cap if algorithm_of(config).whole_episodes else config.unroll
        rollouts = _rollouts(config, task, networks, envs, unroll)
        if adding:
            growth = growth_of(config, task, overlap_rules(config), adding)
            rollouts = dataclasses.replace(rollouts, growth=growth)
        schedule = Schedule(
            mode=config.mode,
            actors=actors,
            batch_size=config.fresh_size,
            trajectory_steps=rollouts.steps,
            lag=config.lag,
            most_episode_steps=rollouts.lanes * unroll,
        )
        memory = estimate_memory(config, networks, rollouts, schedule)
        delay = Delay(config.step_delay, config.delay_kind, config.slow_factor)
        # Each waiting actor calls again after this long. Together they must not crowd out the rest.
        patience = min(max(actors / 200, PATIENCE), 2, config.node_seconds / 3)
        drop_oldest = config.queue_full == "drop-oldest"
        queue = QueueRules(queue_size, drop_oldest, config.max_staleness, patience)
        plan = cls(config, networks, rollouts, schedule, delay, queue, memory)
        return dataclasses.replace(plan, held_out=held_out, adding=adding)

    @property
    def has_images(self) -> bool:
        """Whether any part of an observation has the shape of an image."""
        return any(is_image(leaf.space) for leaf in leaves_of(self.task.overall_spaces[0]))

    def at_pace(self, pace: Pace) -> "Plan":
        """The final plan, once the first steps have shown their pace."""
        assert self.sizer
        changes, fit = self.sizer(pace)
        config = self.config.model_copy(update=changes)
        if not config.overlap:  # the first copy has its place among no more lanes than these
            envs = min(config.envs_per_actor or 1, self.rollouts.envs)
            config = config.model_copy(update={"envs_per_actor": envs})
        plan = Plan.of(config, self.task, self.held_out, self.adding)
        kept = {name: getattr(self, name) for name in ("measured_target", "asked", "origins")}
        return dataclasses.replace(plan, fit=fit, **kept)

    def config_at(self, pace: Pace | None) -> Config:
        """The config with the copies that the run has grown to, for a resume to start with."""
        growth, actors = self.rollouts.growth, self.schedule.actors
        if not (growth and pace and pace.is_overlapped):
            return self.config
        envs = max(pace.copies // actors, 1)
        sizes = {"envs_per_actor": envs, "unroll": growth.unroll(envs)}
        return self.config.model_copy(update=sizes | {"overlap": envs > 1 or not pace.limit})

    @property
    def network(self) -> Network:
        """The network of the first policy, which outside a game is the only one."""
        return self.networks[0]

    @property
    def task(self) -> Task:
        """The environment of training."""
        return self.rollouts.task

    @property
    def evaluated(self) -> Task:
        """The environment of evaluations, which is never a compiled one."""
        return self.held_out or dataclasses.replace(self.task, compiled=None, translation=None)

    @functools.cached_property
    def objective(self) -> Objective:
        """What the run is judged by."""
        return Objective.of(dict(self.config), self.task.reward_wrappers)

    @property
    def environments(self) -> int:
        """How many environments all the actors together start with."""
        return self.schedule.actors * self.rollouts.envs

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm, with the run's settings."""
        return algorithm_of(self.config)

    @property
    def target(self) -> Target | None:
        """What counts as solved, whether or not it stops the run."""
        given, task = self.config.target_return, self.task
        if given is None and self.measured_target:
            return self.measured_target
        if task.threshold is None or given not in (None, task.threshold):
            return None if given is None else Target(given)
        if not task.has_wrappers:
            return Target(task.threshold)
        return Target(task.threshold, of_task=True, of_wrapped=task.registered_with_wrappers)

    @property
    def stepped(self) -> str:
        """How the run's environments are stepped, in words."""
        return "Gymnasium, a process each, overlapped" if self.rollouts.overlap else self.task.note

    def description(self) -> str:
        """What is about to be trained, in a line."""
        config, task = self.config, self.task
        line = f"Training {task.factory.name} ({self.stepped}) with {config.algo}"
        line += " and hindsight" if config.hindsight else ""
        line += f", {config.mode}, {self.schedule.actors} x {self.rollouts.envs} environments"
        line += " at first" if self.rollouts.grows else ""
        line += describe_model(config)
        line += f"; {self.origins.words()}" if self.origins else ""
        if simulated := config.simulated():
            line += f"; simulated: {simulated}"
        if wrappers := " and ".join(task.reward_wrappers):
            line += f"; returns are as {wrappers} changes them"
        if self.held_out:
            line += f"; evaluated on {without_credentials(self.objective).data}"
        return ". ".join([line + describe_game(config, task), *self.fit.reasons])

    def first_policy(self) -> StoredPolicies | None:
        """The policy that `init` names, if any. Raises if this run cannot start from it."""
        if not (run := self.config.init):
            return None
        self.task.check_fits(policy := RunFolder(run).policy())
        if not self.has_teams_of(policy):
            raise InputError(f"{run} has other teams. With --init, leave policies unset.")
        for theirs, ours in zip(policy.networks, self.networks, strict=True):
            self._check_start(run, theirs, ours)
        return policy

    def has_teams_of(self, policy: StoredPolicies) -> bool:
        """Whether this run's agents share policies in the same way as those of a stored policy."""
        return [own.agents for own in policy.policies] == [own.sharers for own in self.task.each]

    def policy(self, weights: Weights) -> StoredPolicies:
        """A policy with these weights, and with the spaces and networks that it needs to act."""
        each = zip(self.task.each, self.networks, weights.policies, strict=True)
        return StoredPolicies(tuple(StoredPolicy.of(t.spaces, n, w, t.sharers) for t, n, w in each))

    def narrowing(self) -> Callable[[Weights], Weights]:
        """A function that keeps only those of a version's weights that the actors need."""
        each = list(
            map(narrowing, self.networks, (spec.network for spec in self.rollouts.policies))
        )
        return lambda given: Weights(tuple(map(operator.call, each, given.policies)))

    def _check_start(self, run: str, theirs: Network, ours: Network) -> None:
        """Refuse to start from a run whose network, `theirs`, would act differently as `ours`."""
        if theirs.head.draw is not ours.head.draw:
            raise InputError(
                f"{self.config.algo} cannot start from {run}, whose policy would act differently: "
                "its algorithm makes actions of a network's outputs in another way. Leave out "
                "--algo, or start without --init."
            )
        if not same_policy(theirs, ours):
            more = ", and central_critic too" if self.task.game else ""
            raise InputError(
                f"{run} has another network. With --init, leave model, hidden, recurrent, "
                f"layer_norm and activation unset{more}."
            )
        if theirs.head.masked and not ours.head.masked:
            raise InputError(
                f"{run} was trained with action masks, and would act differently without them. "
                "With --init, leave action_mask unset."
            )
        if self.config.normalize_obs and not RunFolder(run).settings()["normalize_obs"]:
            raise InputError(
                f"{run} reads its observations as they are, and would act differently on "
                "normalised ones. With --init, leave normalize_obs unset."
            )


def with_fitting_buffer(config: Config, task: Task) -> Config:
    """The config with a replay buffer that this machine has room for."""
    largest = 32 * observation_size(task.observation_space) * config.replay_size
    if not algorithm_of(config).replay() or largest < memory_bytes():  # as nearly always
        return config
    rollouts = _rollouts(config, task, [_network(config, task)], envs=1, unroll=1)
    return config.model_copy(update={"replay_size": fitting_replay_size(config, rollouts)})


def _network(config: Config, task: Task) -> Network:
    """The network of one policy, given that policy's own task."""
    state = task.game and task.game.state
    own = config.model_copy(update={"action_mask": task.has_masks})
    images = any(is_image(part.space) for part in leaves_of(task.observation_space))
    if task.game and config.model in CNNS and not images:  # those are another policy's
        own = own.model_copy(update={"model": "mlp"})
    private = observation_size(state) if state else 0
    network = network_of(own, *task.spaces, compiled=task.compiled is not None, private=private)
    check_widths(config, network, *task.spaces)
    return network


def _policy_spec(config: Config, task: Task, network: Network) -> PolicySpec:
    algorithm = algorithm_of(config)
    task = dataclasses.replace(task, pieces=network.pieces, hindsight=config.hindsight)
    if task.translation:
        translation = task.translation._replace(is_awaited=config.mode != "async")
        task = dataclasses.replace(task, translation=translation)
    if config.hindsight:
        check_goals(task)
    acting, linked = algorithm.for_actors(network), isinstance(algorithm.replay(), TransitionReplay)
    sizes = sizes_of(acting, task.action_space, task.wide, linked)
    return PolicySpec(task, acting, algorithm.exploration(network), sizes)


def _rollouts(
    config: Config, task: Task, networks: Sequence[Network], envs: int, unroll: int
) -> RolloutSpec:
    pairs = zip(task.each, networks, strict=False)
    return RolloutSpec(
        policies=tuple(_policy_spec(config, own, network) for own, network in pairs),
        envs=envs,
        unroll=unroll,
        whole_episodes=algorithm_of(config).whole_episodes,
        gamma=config.gamma,
        overlap=overlap_rules(config) if config.overlap and task.is_separate else None,
        self_play=config.self_play,
    )


def overlap_rules(config: Config) -> Overlap:
    """How a run with this config would overlap its environments."""
    even = config.mode != "async" or algorithm_of(config).whole_episodes
    # The queue bounds staleness by a trajectory's version, so no step may then be older.
    carries = not even and config.max_staleness is None
    return Overlap(even, carries, config.hang_seconds, config.max_restarts)


def unused_arguments(stored_env: str | None, env: EnvSource | None) -> tuple[str, ...]:
    """The names of the options whose stored arguments go unused, because `env` is another id.

    A run's arguments belong to its own id, or to a function that stands in for it.
    """
    return ARGUMENTS if isinstance(env, str) and not same_id(stored_env, env) else ()


def config_for_env(config: Config, env: EnvSource | None) -> Config:
    """A run's config for `env`. If that is another id, the run's arguments are left out."""
    if not unused_arguments(config.env, env):
        return config
    if names := config.held_out().env_args:
        warn(f"{env} keeps its own arguments, not the run's: {', '.join(names)}.")
    return config.model_copy(update={"env": env, "env_args": {}, "eval_env_args": {}})


def with_arguments(stored: Mapping[str, Any], given: Any, env: EnvSource | None) -> Any:
    """Environment arguments that the user gave, over stored ones. "none" removes them all."""
    if says_none(given):
        return {}
    if not isinstance(given, Mapping):
        return given  # for the config to refuse
    return {**stored, **with_booleans(find_source(env) if isinstance(env, str) else env, given)}


def _compiling(config: Config) -> Compiling:
    """What a config allows, and asks of a compiled environment."""
    obstacles = {
        "--hindsight relabels its steps in Python": config.hindsight,
        "--overlap gives each copy a process": config.overlap,
        "so few steps would not repay the time": (config.steps or math.inf) < TRANSLATED_FROM,
    }
    return Compiling(
        may_replace=config.native and config.model in ("auto", *MLPS),  # as its rollout needs
        may_translate=config.native,
        obstacle=next((words for words, holds in obstacles.items() if holds), None),
        masked=config.action_mask,
    )


def task_of(config: Config, env: EnvSource | None, first_index: int = 0) -> Task:
    """Make and inspect the config's environment, or `env` with the config's arguments."""
    source = config.env if env is None else env
    if source is None:
        raise InputError(
            "No environment is named. Give it after `train`, or to other commands as --env. For a "
            "run that was trained from a function, pass that function as `env=` in Python."
        )
    arguments, wrappers = preprocessed(config.preprocess, config.env_args)
    factory = EnvFactory.of(source, arguments, [*wrappers, *config.wrappers], config.frame_stack)
    try:
        task = describe(
            factory,
            compiling=_compiling(config),
            is_remote=config.engine != "embedded",
            hang_seconds=config.hang_seconds,
            first_index=first_index,
            policies=config.policies,
            central_critic=config.central_critic,
        )
    except InputError as error:
        message = without_credentials([str(error), arguments])[0]
        if config.preprocess != "none":
            message = f"{message}\nIt was made with --preprocess {config.preprocess}."
        raise type(error)(message) from error.__cause__
    return task.asking_for(config.action_mask, config.info_keys())


def held_out_of(config: Config, env: EnvSource | None, task: Task) -> Task | None:
    """The task of evaluations: the run's own with its `eval_env_args`. None if it has none."""
    if not config.eval_env_args:
        return None
    shown = arguments_text(without_credentials(config.eval_env_args))
    if config.held_out().env_args == config.env_args:
        raise InputError(
            f"Training has {shown} too, so --eval-env-arg holds nothing out. "
            "To do without, give --eval-env-arg none."
        )
    try:
        found = task_of(config.held_out().model_copy(update={"native": False}), env)
        if set(found.agents) != set(task.agents):
            raise InputError("It has other agents than in training.")
        for ours, theirs in zip(found.each, task.each, strict=True):
            check_alike(found.factory.name, ours.spaces, "training has", theirs.spaces)
    except InputError as error:
        raise type(error)(f"With --eval-env-arg {shown}: {error}") from error
    return dataclasses.replace(found, compiled=None)
