"""The plan of a run: a resolved config, in the forms that the roles take."""

import dataclasses

from ...actors.collector import RolloutSpec
from ...actors.delay import Delay
from ...actors.envs.factory import PREPROCESSING, EnvFactory, EnvSource
from ...actors.envs.task import Task, describe
from ...core.errors import InputError
from ...learner.algorithms import algorithm_named
from ...policy.model_classes import MLPS
from ...policy.policy import StoredPolicy
from ...policy.weights import Weights, same_policy
from ...replay.queue import QueueRules
from ...replay.schedule import Schedule
from ..storage.folder import RunFolder
from ..storage.logs import check_extras
from .memory import Memory, estimate_memory
from .models import network_of
from .options import Config


@dataclasses.dataclass(frozen=True)
class Plan:
    """Only what assembles a run takes all of it. Each role takes its own part."""

    config: Config
    rollouts: RolloutSpec
    schedule: Schedule
    delay: Delay
    queue: QueueRules
    memory: Memory

    @classmethod
    def of(cls, config: Config, task: Task) -> "Plan":
        """The plan of a config that `resolve` has filled in."""
        actors, envs, queue_size = config.actors, config.envs_per_actor, config.queue_size
        if not (actors and envs and queue_size and config.episode_cap):
            raise InputError("The run's config.toml has lost some of its values.")
        check_extras(config)
        episodic = algorithm_named(config.algo).whole_episodes
        network = network_of(config, *task.spaces, compiled=task.compiled is not None)
        unroll = config.episode_cap if episodic else config.unroll
        rollouts = RolloutSpec(task, network, envs, unroll, episodic, config.gamma)
        size = None if episodic else envs * unroll
        schedule = Schedule(config.mode, actors, config.fresh_size, size, config.lag)
        memory = estimate_memory(config, rollouts, schedule)
        delay = Delay(config.step_delay, config.delay_kind, config.slow_factor)
        queue = QueueRules(queue_size, config.queue_full == "drop-oldest", config.max_staleness)
        return cls(config, rollouts, schedule, delay, queue, memory)

    @property
    def task(self) -> Task:
        """The environment."""
        return self.rollouts.task

    @property
    def target(self) -> float | None:
        """The mean return that counts as solved, whether or not it stops the run."""
        given = self.config.target_return
        return self.task.threshold if given is None else given

    def description(self) -> str:
        """What is about to be trained, in a line."""
        config, task = self.config, self.task
        return (
            f"Training {task.factory.name} ({task.note}) with {config.algo}, {config.mode}, "
            f"{self.schedule.actors} x {self.rollouts.envs} environments"
            + (f"; {config.model} in PyTorch, device {config.device}" if config.uses_torch else "")
            + (f"; simulated: {config.simulated()}" if config.simulated() else "")
        )

    def first_policy(self) -> StoredPolicy | None:
        """The policy that `init` names."""
        if not (run := self.config.init):
            return None
        policy, task = RunFolder(run).policy(), self.task
        policy.check_fits(task.factory.name, task.spaces)
        if not same_policy(policy.network, self.rollouts.network):
            raise InputError(
                f"{run} has another network. With --init, leave model, hidden and activation unset."
            )
        return policy

    def policy(self, weights: Weights) -> StoredPolicy:
        """A version, with all that it takes to act."""
        return StoredPolicy.of(self.task.spaces, self.rollouts.network, weights)


def task_of(config: Config, env: EnvSource | None) -> Task:
    """The config's task, made from `env` if that is given."""
    source = config.env if env is None else env
    if source is None:
        raise InputError(
            "No environment is named. Give its id or, for a run that was trained from a "
            "function, pass that function as `env=` in Python."
        )
    arguments, wrappers = PREPROCESSING[config.preprocess]
    arguments, wrappers = arguments | config.env_args, [*wrappers, *config.wrappers]
    factory = EnvFactory.of(source, arguments, wrappers, config.frame_stack)
    # A compiled rollout cannot call PyTorch.
    may_compile = config.native and config.model in ("auto", *MLPS)
    try:
        return describe(factory, may_compile, travels=config.engine != "embedded")
    except InputError as error:
        if config.preprocess == "none":
            raise
        raise InputError(f"{error}\nIt was made with --preprocess {config.preprocess}.") from error
