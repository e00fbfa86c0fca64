"""What a run must know about its environment."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium

from ...core.errors import InputError
from ...core.identity import digest
from ...policy.spaces import Space, Spaces, check_alike, in_order_of, may_be_large, observation_size
from ...policy.spaces.digits import with_digits
from ...policy.spaces.masks import MaskFormat
from ...policy.spaces.packing import Piece
from ...policy.spaces.reading import check_order
from .factory import EnvFactory
from .game import Game, Team
from .reading.info import SUCCESS, InfoKey
from .reading.task_returns import TASK_COLUMNS

if TYPE_CHECKING:  # an environment's worker imports this file, and does without numba
    from ...policy.stored import StoredPolicies

OLD_API = (
    "uses the old Gym API. Gymnasium's `reset(seed=..., options=...)` returns (obs, info), and "
    "its `step` returns (obs, reward, terminated, truncated, info). Wrap the environment with "
    "`shimmy.GymV21CompatibilityV0(env=...)`, or V26 for Gym 0.26 (`pip install shimmy`), and "
    "pass a function that returns it."
)
ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GYMNASIUM = "Gymnasium, a child process per actor"


class Translation(NamedTuple):
    """How actors translate an environment into machine code."""

    sources: Mapping[str, str]  # the text of its code that has no file, as in a notebook
    is_awaited: bool = False  # they wait for the compiler, where otherwise Python plays meanwhile


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """An environment's factory and description. A game's spaces are those of one policy."""

    factory: EnvFactory
    observation_space: Space
    action_space: Space
    title: str  # its id, or else the name of its class
    note: str  # how it is stepped, for the user
    identity: Mapping[str, str]  # a hash of each thing that makes it this task
    behaviour: str  # one hash of those things, without any code that its steps cannot reach
    has_wrappers: bool  # that could change its rewards
    reward_wrappers: tuple[str, ...]  # the wrappers whose class says that they change them
    warned: frozenset[str]  # MuJoCo's warnings so far, which no actor need repeat
    id: str | None = None  # in Gymnasium's registry
    time_limit: int | None = None
    threshold: float | None = None  # of its own return, beneath all wrappers
    registered_with_wrappers: bool = False  # so its threshold may be meant for the changed rewards
    vector_size: int | None = None  # for a VectorEnv, its number of environments
    compiled: gymnasium.Env[Any, Any] | None = None  # the `CompiledEnv` that actors step instead
    translation: Translation | None = None  # set if its own Python can be compiled
    wide: bool = False  # its observations may need float64
    normalises: str | None = None  # the wrapper that keeps running statistics of observations
    random_resets: bool = False  # each episode is known to start from the random stream alone
    stack: int = 1  # the frames of an observation
    computes_rewards: bool = False  # it has a `compute_reward`
    hindsight: bool = False  # its episodes are relabelled
    masked: bool = False  # its action masks are heeded
    info: tuple[InfoKey, ...] = ()  # those that are logged
    pieces: tuple[Piece, ...] = ()  # into which a network wants its observations packed
    first_index: int = 0  # the `env_index` of a batch's first environment
    game: Game | None = None
    sharers: tuple[str, ...] = ()  # the game's agents that the spaces are for

    @property
    def each(self) -> list["Task"]:
        """A task for each policy, with that policy's spaces. A single agent has just this one."""
        if not (game := self.game):
            return [self]
        return [
            dataclasses.replace(
                self,
                observation_space=inputs,
                action_space=team.action_space,
                wide=may_be_large(inputs),
                sharers=team.agents,
            )
            for team, inputs in zip(game.teams, map(game.inputs, game.teams), strict=True)
        ]

    @property
    def agents(self) -> tuple[str, ...]:
        """The agents' names; empty for a single agent."""
        return self.game.agents if self.game else ()

    @property
    def has_masks(self) -> bool:
        """Whether this task's policy uses action masks. In a game, only some policies may."""
        return self.masked and (not self.game or self.game.has_masks(self.sharers))

    @property
    def lanes(self) -> int:
        """The number of lanes that one environment takes: one for each agent."""
        return len(self.agents) or 1

    @property
    def spaces(self) -> Spaces:
        """The observation space and the action space."""
        return self.observation_space, self.action_space

    @property
    def overall_spaces(self) -> Spaces:
        """The spaces that choose the defaults. A game's are its largest inputs and all actions."""
        if not self.game:
            return self.spaces
        observations, actions = zip(*(own.spaces for own in self.each), strict=True)
        return max(observations, key=observation_size), gymnasium.spaces.Tuple(actions)

    @property
    def is_separate(self) -> bool:
        """Whether each lane gets a Gymnasium environment of its own."""
        return not (self.compiled or self.vector_size or self.game)

    @property
    def is_native(self) -> bool:
        """Whether its steps are to be machine code: a `CompiledEnv`'s, or a translation's."""
        return bool(self.compiled or self.translation)

    @property
    def has_goals(self) -> bool:
        """Whether the observations hold a desired goal and an achieved goal."""
        space = self.observation_space
        return isinstance(space, gymnasium.spaces.Dict) and {ACHIEVED, DESIRED} <= set(space.keys())

    @property
    def fingerprint(self) -> str:
        """A hash that changes with the environment's code, arguments and wrappers."""
        return digest(sorted(self.identity.items()))

    @property
    def figures(self) -> int:
        """How many numbers an episode reports, beside its return and its length."""
        return len(self.info) + (TASK_COLUMNS if self.has_wrappers else 0)

    def asking_for(self, masks: bool, info: Sequence[InfoKey]) -> "Task":
        """A copy of the task that reads action masks if asked, and these entries of `info`."""
        if masks and not (self.game and self.game.can_mask):
            MaskFormat(*self.spaces)
        unasked = [] if any(key.name == SUCCESS for key in info) else [InfoKey(SUCCESS, "unasked")]
        return dataclasses.replace(self, masked=masks, info=(*info, *unasked))

    def check_fits(self, policy: "StoredPolicies") -> None:
        """Refuse a policy that cannot act for every agent of this task."""
        name, source = self.factory.name, "the run was trained on"
        known = {agent: own for own in policy.policies for agent in own.agents}
        if missing := [agent for agent in self.agents if agent not in known]:
            lack = "The policy was trained alone."
            if known:
                lack = (
                    f"The policy is only for {', '.join(known):.200}. A player needs one for "
                    "every agent, as a run's folder and its policy.msgpack have."
                )
            raise InputError(f"{name} has the agent {missing[0]}. {lack}")
        if not self.game:
            if known:
                raise InputError(f"{name} has one agent, but {source} a game of several.")
            return check_alike(name, self.spaces, source, policy.policies[0].known_spaces)
        for agent, spaces in self.game.spaces.items():
            check_alike(f"{agent} of {name}", spaces, source, known[agent].own_spaces)

    def read_like(self, policy: "StoredPolicies") -> "Task":
        """A copy of the task, with each Dict's keys in the order that a policy knows."""
        self.check_fits(policy)
        if not (game := self.game):
            observations, actions = self._in_order(self.spaces, policy.policies[0].known_spaces)
            return dataclasses.replace(self, observation_space=observations, action_space=actions)
        known = {agent: own.own_spaces for own in policy.policies for agent in own.agents}
        teams = (Team(t.agents, *self._in_order(t[1:], known[t.agents[0]])) for t in game.teams)
        return dataclasses.replace(self, game=dataclasses.replace(game, teams=tuple(teams)))

    def with_digits(self) -> "Task":
        """A copy of the task whose large choices are observed in digits."""
        if not (game := self.game):
            return dataclasses.replace(self, observation_space=with_digits(self.observation_space))
        teams = (t._replace(observation_space=with_digits(t.observation_space)) for t in game.teams)
        return dataclasses.replace(self, game=dataclasses.replace(game, teams=tuple(teams)))

    def _in_order(self, given: Spaces, known: Spaces) -> Spaces:
        observations, actions = map(in_order_of, known, given)
        if self.compiled or self.masked:
            check_order(self.factory.name, given[1], "the policy", actions)
        return observations, actions

    def numbered_from(self, index: int) -> "Task":
        """A copy of the task whose first environment gets this `env_index`."""
        return dataclasses.replace(self, first_index=index)

    def wrapped(self, wrapper: Callable[..., Any], *arguments: Any) -> "Task":
        """A copy of the task with one more wrapper, which must leave the spaces alone."""
        wrappers = [*self.factory.wrappers, (wrapper, arguments, {})]
        factory = dataclasses.replace(self.factory, wrappers=wrappers)
        return dataclasses.replace(self, factory=factory)
