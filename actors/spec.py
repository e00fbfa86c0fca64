"""What an actor is to collect."""

import dataclasses
from typing import NamedTuple

from ..policy.heads.stochastic import Draw
from ..policy.network import Network
from ..policy.spaces.packing import spans_of
from ..replay.columns import Sizes
from ..replay.frames import Stacking
from .envs.pace import Growth, Overlap
from .envs.task import Task


class PolicySpec(NamedTuple):
    """One policy, as actors run it."""

    task: Task  # in a game, as this policy's agents see it
    network: Network  # what the algorithm gives its actors
    explore: Draw
    sizes: Sizes  # of its columns in a trajectory


@dataclasses.dataclass(frozen=True)
class RolloutSpec:
    """What every actor of a run collects."""

    policies: tuple[PolicySpec, ...]  # only a game has more than one
    envs: int  # that it starts with
    unroll: int  # steps of each environment; with `whole_episodes`, their cap
    whole_episodes: bool
    gamma: float
    overlap: Overlap | None = None
    self_play: bool = False  # each version comes with a frozen one
    growth: Growth | None = None  # if its steps wait, it overlaps them and adds copies
    actor: int = 0

    @property
    def task(self) -> Task:
        """The environment, which any policy's task describes."""
        return self.policies[0].task

    @property
    def grows(self) -> Growth | None:
        """How copies may be added, if the steps are overlapped already."""
        return self.growth if self.overlap else None

    def lanes_of(self, policy: PolicySpec) -> int:
        """The number of a policy's lanes, including those of copies that may be added."""
        return self.grows.most if self.grows else self.envs * (len(policy.task.sharers) or 1)

    @property
    def lanes(self) -> int:
        """The number of all policies' lanes."""
        return sum(map(self.lanes_of, self.policies))

    @property
    def steps(self) -> int | None:
        """The most steps of a trajectory, or None if it is made of whole episodes."""
        if self.whole_episodes:
            return None
        if growth := self.grows:
            return max(n * growth.unroll(n) for n in range(1, growth.most + 1))
        return self.envs * self.task.lanes * self.unroll

    def of_actor(self, index: int, may_translate: bool = True) -> "RolloutSpec":
        """This spec with the `env_index` numbers that belong to one actor."""
        own = {"first_index": index * self.envs} | ({} if may_translate else {"translation": None})
        policies = (x._replace(task=dataclasses.replace(x.task, **own)) for x in self.policies)  # type: ignore[arg-type]
        if growth := self.growth:
            first, stop, step = growth.numbers.start, growth.numbers.stop, growth.numbers.step
            growth = growth._replace(numbers=range(first + index, stop + index, step))
        return dataclasses.replace(self, policies=tuple(policies), growth=growth, actor=index)

    @property
    def first_lane(self) -> int:
        """The number of this actor's first lane, among the lanes of all actors."""
        return self.actor * max(self.growth.most if self.growth else 0, self.envs)

    @property
    def room(self) -> int:
        """The most steps of one lane in a trajectory."""
        if self.overlap and not self.overlap.even:  # quick lanes make up for those that wait
            return 2 * self.grows.unrolls[-1] if self.grows else 4 * self.unroll + 4
        # While some lanes of a vector spend steps on resets, the others make up for them. So do
        # a game's agents for those that act less often.
        skips = (self.task.vector_size or self.task.game) and not self.whole_episodes
        return 2 * self.unroll + 1 if skips else self.unroll

    @property
    def sizes(self) -> Sizes:
        """The sizes of the columns, for all that works with one policy only."""
        return self.policies[0].sizes

    @property
    def stacking(self) -> Stacking:
        """How an observation divides into stacked frames."""
        spans = spans_of(self.task.observation_space, self.task.pieces)
        return Stacking.of(self.task.stack, self.sizes.inputs, spans)
