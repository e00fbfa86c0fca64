"""What a run must know about its environment."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium

from ...core.identity import digest
from ...policy.spaces import (
    Space,
    Spaces,
    in_order_of,
)
from ...policy.spaces.masks import MaskFormat
from ...policy.spaces.packing import Piece
from ...policy.spaces.reading import check_order
from .factory import EnvFactory
from .reading.info import SUCCESS, InfoKey
from .reading.task_returns import TASK_COLUMNS

if TYPE_CHECKING:  # an environment's worker imports this file, and does without numba
    from .compiled.env import CompiledEnv

OLD_API = (
    "uses the old Gym API. Gymnasium's `reset(seed=..., options=...)` returns (obs, info), and "
    "its `step` returns (obs, reward, terminated, truncated, info). Wrap the environment with "
    "`shimmy.GymV21CompatibilityV0(env=...)`, or V26 for Gym 0.26 (`pip install shimmy`), and "
    "pass a function that returns it."
)
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GYMNASIUM = "Gymnasium, a child process per actor"


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment's factory and description."""

    factory: EnvFactory
    id: str | None  # in Gymnasium's registry
    observation_space: Space
    action_space: Space
    time_limit: int | None
    threshold: float | None  # of its own return, beneath all wrappers
    vector_size: int | None  # for a VectorEnv, its number of environments
    compiled: "CompiledEnv | None"  # what actors step in its place
    compiled_masks: bool  # that gives masks too
    note: str  # how it is stepped, for the user
    wide: bool  # its observations may need float64
    normalises: str | None  # the wrapper that keeps running statistics of them
    title: str  # its id, or else the name of its class
    identity: Mapping[str, str]  # a hash of each thing that makes it this task
    has_wrappers: bool  # that could change its rewards
    registered_with_wrappers: bool  # so its threshold may be meant for the changed rewards
    reward_wrappers: tuple[str, ...]  # those whose class says that they do
    random_resets: bool  # each episode is known to start from the random stream alone
    warned: frozenset[str]  # MuJoCo's warnings so far, which no actor need repeat
    stack: int  # the frames of an observation
    computes_rewards: bool  # it has a `compute_reward`
    hindsight: bool = False  # its episodes are relabelled
    masked: bool = False  # its action masks are heeded
    info: tuple[InfoKey, ...] = ()  # those that are logged
    pieces: tuple[Piece, ...] = ()  # into which a network wants its observations packed
    first_index: int = 0  # the `env_index` of a batch's first environment

    @property
    def spaces(self) -> Spaces:
        """Of observations and of actions."""
        return self.observation_space, self.action_space

    @property
    def is_separate(self) -> bool:
        """Whether each lane gets a Gymnasium environment of its own."""
        return not (self.compiled or self.vector_size)

    @property
    def has_goals(self) -> bool:
        """Whether its observations say what was wanted, and what has been achieved."""
        space = self.observation_space
        return isinstance(space, gymnasium.spaces.Dict) and {ACHIEVED, DESIRED} <= set(space.keys())

    @property
    def fingerprint(self) -> str:
        """It changes with the code, the arguments and the wrappers."""
        return digest(sorted(self.identity.items()))

    @property
    def figures(self) -> int:
        """How many an episode has, beside its return and its length."""
        return len(self.info) + (TASK_COLUMNS if self.has_wrappers else 0)

    def asking_for(self, masks: bool, info: Sequence[InfoKey]) -> "Task":
        """The same task, read for its action masks and for these entries of `info`."""
        if masks:
            MaskFormat(*self.spaces)
        unasked = [] if any(key.name == SUCCESS for key in info) else [InfoKey(SUCCESS, "unasked")]
        task = dataclasses.replace(self, masked=masks, info=(*info, *unasked))
        if masks and self.compiled and not self.compiled_masks:
            note = f"{GYMNASIUM}; not compiled, because it has no static method `action_mask`"
            return dataclasses.replace(task, compiled=None, note=note)
        return task

    def read_like(self, known: Spaces) -> "Task":
        """The same task, with a Dict's keys in the order that a policy has them in."""
        observations, actions = map(in_order_of, known, self.spaces)
        if self.compiled or self.masked:
            check_order(self.factory.name, self.action_space, "the policy", actions)
        return dataclasses.replace(self, observation_space=observations, action_space=actions)

    def numbered_from(self, index: int) -> "Task":
        """The same task for another batch of environments."""
        return dataclasses.replace(self, first_index=index)

    def wrapped(self, wrapper: Callable[..., Any], *arguments: Any) -> "Task":
        """The same task with one more wrapper, which must leave the spaces alone."""
        wrappers = [*self.factory.wrappers, (wrapper, arguments, {})]
        factory = dataclasses.replace(self.factory, wrappers=wrappers)
        return dataclasses.replace(self, factory=factory)
