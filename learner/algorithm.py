"""What an algorithm supplies. Each is one file in algorithms/, and no other file knows its name."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.errors import InputError
from ..kernels.randomness import Stream
from ..policy.heads.stochastic import Draw
from ..policy.network import VALUE, Blueprint, Network
from ..policy.spaces import Space, action_layout
from ..replay.columns import Steps
from ..replay.sources import Replay, StretchReplay, TransitionReplay
from .losses.returns import Estimates
from .losses.stages import DESCEND, Stage
from .settings import Settings

DESCENT_OPTIONS = ("epochs", "minibatches", "entropy_cost", "log_std")
POLICY_GRADIENT_OPTIONS = (*DESCENT_OPTIONS, "correction", "rho_clip", "rho_floor")
VALUE_OPTIONS = ("critic", "value_cost", "gae_lambda", "trace_clip")


class Algorithm:
    """How a batch becomes a gradient. Its defaults are an actor-critic's, on fresh steps."""

    stages: Sequence[Stage]  # of an update
    values: ClassVar[Sequence[str]] = (VALUE,)  # the names of the network's value outputs
    terms: ClassVar[Sequence[str]] = ()  # its own sums of a loss, whose means are logged
    figures: ClassVar[Sequence[str]] = ()  # its other own entries of a metrics row
    # The options that apply to it, among those that are declared `per_algorithm`.
    options: ClassVar[Sequence[str]] = (*POLICY_GRADIENT_OPTIONS, *VALUE_OPTIONS)
    learnt: ClassVar[Sequence[str]] = ()  # options that only give a first value
    defaults: ClassVar[Mapping[str, Any]] = {}  # a task's own preset goes over these
    # The `Network.spans` that have target weights, which follow at the rate `tau`.
    target_weights: ClassVar[Sequence[str]] = ()
    is_off_policy = False
    is_adaptive = False  # it is trained by an `AdaptiveLearner`
    whole_episodes = False  # a trajectory is an episode of each environment, not an unroll
    needs_stretches = True  # if not, unrolls may be as short as one step
    takes_modules = True  # it can train a CNN, or the user's own model
    plays_games = False  # of several agents
    # If it learns from a dataset: the algorithm that goes on from its result.
    fine_tuned_by: str | None = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def check(self, actions: Space) -> None:
        """Refuse actions and options that the algorithm cannot work with."""
        self.refuse(
            {"--hindsight, which needs transitions from a replay buffer": self.settings.hindsight}
        )

    def network(self, blueprint: Blueprint) -> Network:
        """Design the network to train. With a separate critic, each value has its own tower."""
        head = blueprint.stochastic_head()
        towers = [head.outputs, *(1 for _ in self.values)]
        towers = [sum(towers)] if self.settings.critic == "shared" else towers
        return Network(blueprint.parts(*towers), head, tuple(self.values))

    def for_actors(self, network: Network) -> Network:
        """The part of the network that actors compute, and are sent the weights of."""
        return network.policy_alone()

    def exploration(self, network: Network) -> Draw:
        """The kernel with which actors turn the network's outputs into actions."""
        return network.head.draw

    def replay(self) -> Replay | None:
        """How the algorithm's batches draw on the replay buffer, or None if they do not."""
        share = self.settings.replay_share
        return StretchReplay(share, self.settings.max_staleness) if share else None

    def further_rewards(self, steps: Steps) -> list[Floats]:
        """The rewards of each of the `values` after the first, with a number for each step."""
        return []

    def prepare(self, steps: Steps, lengths: Ints, stream: Stream) -> Any:
        """A tuple for the kernels of one update, which they find as `context.own`.

        `lengths` are the steps in each transition, if transitions were drawn.
        """
        return ()

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        """The algorithm's `figures`, and None for each usual one that means nothing here."""
        return {}

    def cost(self) -> float:
        """The passes through one tower that each collected step costs. Cores are split by this."""
        settings = self.settings
        towers = 1 + (len(self.values) if settings.critic == "separate" else 0)
        return 3 * towers * settings.epochs / (1 - settings.replay_share)

    def further_estimates(self, steps: Steps) -> Floats:
        """Allocate `Context.further`: blank `Estimates` for each value after the first."""
        rewards = self.further_rewards(steps)
        if len(rewards) != len(self.values[1:]):
            raise TypeError(f"`further_rewards` must give an array for each of {self.values[1:]}.")
        tables = np.array(list(map(Estimates.blank, rewards)), np.float32)
        return tables.reshape(len(tables), len(Estimates._fields), len(steps))

    def check_stages(self) -> None:
        """Raise `TypeError` for mistakes in `stages` that would silently spoil training."""
        name, looks = type(self).__name__, [x for stage in self.stages for x in stage.ahead]
        if any(look.with_targets for look in looks) and "policy" not in self.target_weights:
            raise TypeError(f"{name}.target_weights must list the policy, to look ahead with them.")
        if looks and sum(stage.kind >= DESCEND for stage in self.stages) > 1:
            raise TypeError(f"{name} looks ahead, so only one stage may descend.")

    def refuse(self, options: Mapping[str, object]) -> None:
        """Raise an error that names the first of these options whose value is true."""
        for name, given in options.items():
            if given:
                raise InputError(f"{self.settings.algo} does not work with {name}.")


class OffPolicy(Algorithm):
    """An algorithm that learns from transitions, drawn from a buffer that outlives a resume."""

    options: ClassVar[Sequence[str]] = ("replay_ratio", "sample_size", "warmup", "tau")
    defaults: ClassVar[Mapping[str, Any]] = {
        "hidden": (128, 128),
        "activation": "relu",
        "batch_size": 64,
        "sample_size": 128,
        "replay_size": 1_000_000,
        "budget": 100_000,
        "lr": 1e-3,
        "momentum": 0.9,
        "max_grad_norm": 1e6,
    }
    is_off_policy = True
    needs_stretches = takes_modules = False

    def check(self, actions: Space) -> None:
        settings = self.settings
        self.refuse(
            {
                "--recurrent": settings.recurrent,
                "--queue-full drop-oldest, which would not hold its ratio": (
                    settings.queue_full != "block"
                ),
                "--replay-share (set its --replay-ratio)": settings.replay_share,
                "a CNN, or a --model, --device or --precision that needs PyTorch": (
                    not (settings.uses_compiled_mlp or self.takes_modules)
                ),
            }
        )

    def check_bounded(self, actions: Space) -> None:
        """Refuse actions that a `Squashed` head cannot give."""
        algo, layout = self.settings.algo, action_layout(actions)
        if len(layout.groups):
            raise InputError(f"{algo} is for Box actions, but these are {actions}. Use --algo ppo.")
        if not np.allclose(layout.high - layout.low, 2 * layout.reach):
            raise InputError(
                f"{algo} needs bounds on both sides of each action, but these are {actions}. "
                "Give the action space bounds, or use --algo ppo."
            )

    def transition_steps(self) -> int:
        """The most steps in a transition."""
        return 1

    def replay(self) -> Replay:
        settings = self.settings
        return TransitionReplay(
            ratio=settings.replay_ratio,
            size=settings.sample_size,
            warmup=settings.warmup,
            steps=self.transition_steps(),
            gamma=settings.gamma,
        )

    def measure(self, scalars: Floats) -> dict[str, float | None]:
        return {"mean_rho": None}

    def cost(self) -> float:
        return 16 * self.settings.sample_size * self.settings.replay_ratio


def algorithm_named(name: str) -> type[Algorithm]:
    """The class of the algorithm that has this name."""
    found: type[Algorithm] = importlib.import_module(f".algorithms.{name}", __package__).ALGORITHM
    return found


def algorithm_of(settings: Settings) -> Algorithm:
    """The algorithm that these options ask for."""
    return algorithm_named(settings.algo)(settings)
