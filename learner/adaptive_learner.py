"""A policy's learner that sets its own scales, exploration, trace and discount as it goes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..core.arrays import Doubles, Floats, Ints
from ..core.errors import InputError
from ..kernels.randomness import generator
from ..policy.network import Network
from ..policy.spaces import Space, Spaces, action_layout, observation_size
from ..policy.stored import StoredPolicy
from ..policy.weights import ValueUnits
from ..replay.columns import TERMINATED, Steps
from ..replay.sources import Batch
from ..replay.trajectory import LENGTH
from .adaptive import rescaling
from .adaptive.delays import WIDTH
from .adaptive.loss import Quantities, Tuning
from .adaptive.rare import RareRewards
from .adaptive.scales import ROWS, VARIED, Scales
from .losses.actor_critic import Context
from .losses.returns import Estimates
from .normalisation.statistics import COUNT
from .policy_learner import INHERITED_STEPS, PolicyLearner, PolicyState
from .settings import Settings

# `entropy_cost` holds at these steps. Like the doubt about an advantage, it falls as their root.
_REFERENCE_STEPS = 100_000
_ANCHOR, _BARRIER = 0.09, 0.05  # at those steps
_LEFT_WHEN_ANCHORED = 0.6  # of the run
_NARROW = 0.0625  # a standard deviation, in units of the network's output
_ENOUGH_BATCHES = 4  # in a replay buffer
# The discount starts this much lower, and rises over this share of the run, or over these steps.
# While a policy is bad, its states run away, and a far-sighted critic would diverge on them.
_COLD, _WARMING_SHARE, _MOST_WARMING_STEPS = 0.3, 0.3, 60_000
# Multiples of the learning rate. A critic must keep up with its policy, and a gain or a standard
# deviation may have many powers of ten to go.
_CRITIC_HASTE, _SPREAD_HASTE = 2, 3


class AdaptiveLearner(PolicyLearner):
    """Measures a task before and after each update, and fits the update to what it finds."""

    observation_recency = 4

    def __init__(self, settings: Settings, network: Network, spaces: Spaces, **more: Any) -> None:
        super().__init__(settings, network, spaces, **more)
        self._policy = network.policy_alone().spans()["policy"]
        self._first_layers = rescaling.first_layers(network)
        self._codes = rescaling.code_sizes(spaces[0])
        self._last_layer = rescaling.last_layer(network) if network.scalars else None
        self._quantities = _quantities_of(spaces[1])
        self._seats = _seat_columns(spaces[0], 0 if network.pieces else self._agents)
        # What `update` and `adjusted` tell each other, since `train` lies between them.
        self._fresh = 0  # the rows at the start of the batch that are not replayed
        self._adjusted: tuple[Context, Ints]  # the update's context, and each row's seat
        self._usual_haste = self._haste = self._haste_by_part()

    def first_state(self, saved: StoredPolicy | None = None) -> PolicyState:
        state, seats = super().first_state(saved), max(len(self._seats), 1)
        if saved and saved.weights.version:
            units = list(map(saved.weights.units_of, range(seats)))
            return replace(state, scales=Scales.first(seats, INHERITED_STEPS).with_units(units))
        if self._settings.hidden and not (saved or self._settings.recurrent):
            rng = generator(self._seed, 0, 0, 1)
            for layer in self._first_layers:
                rescaling.spread_units(layer, state.weights.params, self._codes, rng)
        return replace(state, scales=Scales.first(seats))

    def update(
        self, state: PolicyState, batch: Batch, env_steps: int, is_cancelled: Callable[[], bool]
    ) -> PolicyState | None:
        if not batch.fresh:
            return state
        table = state.scales.table if state.scales else np.zeros(0)
        if (table.shape, table.dtype.char) != ((ROWS, len(self._seats) or 1), "d"):
            raise InputError("The checkpoint's statistics do not fit this task's agents.")
        # The statistics come first, so that even the first update is in the right units.
        fresh = Steps.join([item.steps for item in batch.fresh])
        state, fresh, batch = self._with_rare_rewards(
            self._with_scaling(state, fresh), fresh, batch
        )
        state = self._with_scales(state, fresh, batch, env_steps)
        batch = batch._replace(share=batch.share * self._fullness(state, batch, len(fresh)))
        self._stretch_means(state.weights.params, -1)
        self._fresh, self._haste = len(fresh), self._haste_for(state.weights.params)
        if not (trained := self.train(state, batch, fresh, env_steps, is_cancelled)):
            return None
        self._stretch_means(trained.weights.params, 1)

        assert state.scales
        context, seats = self._adjusted
        units = self._units(state.scales)
        scales = state.scales.with_estimates(context, seats, units, len(fresh))
        scales = scales.with_delays(context.own.later, self._inputs(state, fresh))
        weights = replace(
            trained.weights, reward_scale=1 / units[0].scale, value_units=tuple(units)
        )
        return replace(trained, weights=weights, scales=scales)

    def load_kernels(self, state: PolicyState) -> None:
        super().load_kernels(state)
        context, seats = self._adjusted
        scales = Scales.first(1).with_steps(context.steps, context.steps.rewards, seats)
        scales.with_estimates(context, seats, [ValueUnits(1.0)], 1)

    def for_acting(self, params: Floats) -> Floats:
        self._stretch_means(params := super().for_acting(params), 1)
        return params

    def adjusted(self, context: Context, state: PolicyState, env_steps: int) -> Context:
        """Put an update's rewards in the critic's units, and set the constants of its loss."""
        settings, steps, scales = self._settings, context.steps, state.scales
        assert scales
        gamma, seats = self._discount(scales), self._seats_of(steps)
        table = np.array([(x.scale, x.offset, x.per_episode) for x in self._units(scales)])
        scale, offset, per_episode = table[seats].T if self._seats else table[0]
        # V = scale v + offset, but 0 after a termination. So that is where the offset is lost.
        rewards = steps.rewards - offset * np.where(steps.ends == TERMINATED, 1, 1 - gamma)
        further = context.further
        if np.any(per_episode):
            rewards -= per_episode / scales.length
            shares = np.full(len(rewards), 1 / scales.length, np.float32)
            further = np.array([Estimates.blank(shares)])
        horizon = settings.lr_horizon or math.inf
        doubt = math.sqrt(_REFERENCE_STEPS / max(scales.steps + scales.inherited, 1))
        # A short run cannot afford to explore for as long as a longer one.
        bonus = doubt * math.sqrt(min(horizon / _REFERENCE_STEPS, 1))
        # A Gaussian can run off without limit, so it is held by all the doubt that there is.
        anchor = _ANCHOR * (doubt if self._network.head.stds else bonus)
        left = 1 - (1 - settings.lr_floor) * min(env_steps / horizon, 1)
        # A quantity with room may have powers of ten to go, which the anchor would not allow.
        is_free = self._quantities.have_room and left > _LEFT_WHEN_ANCHORED and not scales.inherited
        tuning = Tuning(
            scales=(table[:, 0] / scales.advantages(gamma)).astype(np.float32)[seats],
            # Other agents keep changing, so a game's critic is always behind.
            lam=settings.gae_lambda * (1.0 if self._agents else scales.trace),
            entropy_cost=settings.entropy_cost * bonus,
            entropy_floor=settings.entropy_floor * left**2,
            barrier=_BARRIER * bonus * left,
            anchor=0.0 if is_free else anchor * left,
            widest=math.exp(settings.log_std),
            quantities=self._quantities,
            later=np.zeros((self._fresh, min(self._network.head.outputs, WIDTH)), np.float32),
        )
        context = context._replace(
            settings=context.settings._replace(entropy_cost=0.0),
            trace=context.trace._replace(gamma=gamma, reward_scale=1.0),
            estimates=context.estimates._replace(rewards=(rewards / scale).astype(np.float32)),
            further=further,
            own=tuning,
        )
        self._adjusted = context, seats
        return context

    def _with_scaling(self, state: PolicyState, fresh: Steps) -> PolicyState:
        """Observe fresh steps, and keep what the network computes. The parameters are a copy."""
        observed, params = self.observe(state, fresh), state.weights.params.copy()
        if state.observations.table[COUNT].any():
            for layer in self._first_layers:
                scalings = state.weights.scaling, observed.weights.scaling
                rescaling.follow_scaling(layer, params, *scalings)
        return replace(observed, weights=replace(observed.weights, params=params))

    def _with_rare_rewards(
        self, state: PolicyState, fresh: Steps, batch: Batch
    ) -> tuple[PolicyState, Steps, Batch]:
        """Note any huge rewards. While they are rare, give the batch its expected share of them."""
        assert state.scales
        scales, far, choices = state.scales, state.returns.far, len(self._groups)
        if not scales.rare and abs(fresh.rewards).max() <= far:
            return state, fresh, batch
        steps = Steps.join([fresh, batch.replayed.steps]) if batch.replayed else fresh
        rare = scales.rare or RareRewards.none(fresh)
        rare = rare.including(steps, len(fresh), far, scales.steps, choices)
        state = replace(state, scales=replace(scales, rare=rare))
        if not rare.are_rare(len(steps), scales.steps):
            return state, fresh, batch
        rewards = rare.rewards_of(steps, far, state.returns.limit, choices)
        if replayed := batch.replayed:
            own = replace(replayed.steps, rewards=rewards[len(fresh) :])
            batch = batch._replace(replayed=replace(replayed, steps=own))
        return state, replace(fresh, rewards=rewards[: len(fresh)]), batch

    def _with_scales(
        self, state: PolicyState, fresh: Steps, batch: Batch, env_steps: int
    ) -> PolicyState:
        """Count the rewards and the episodes of a batch, and let the discount rise."""
        assert state.scales
        rewards = state.returns.clipped(fresh.rewards, kept=False)
        scales = state.scales.with_steps(fresh, rewards, self._seats_of(fresh))
        # In a game of a fixed length, an agent may still leave early.
        lengths = batch.episodes[:, LENGTH].tolist() if len(batch.episodes) else ()
        scales = scales.with_lengths({VARIED} if self._agents else set(lengths))
        horizon = self._settings.lr_horizon or math.inf
        warming = min(_WARMING_SHARE * horizon, _MOST_WARMING_STEPS)
        warmth = max(scales.warmth, min((env_steps + len(fresh)) / warming, 1))
        return replace(state, scales=replace(scales, warmth=warmth))

    def _haste_by_part(self) -> Floats:
        """Each parameter's multiple of the learning rate."""
        haste = np.ones(self._network.size, np.float32)
        haste[self._policy.stop :] = _CRITIC_HASTE
        haste[self._spans["scalars"].start :] = _SPREAD_HASTE
        # A one-hot input is not normalised. Its weights move as fast as they would if it were.
        for layer in self._first_layers:
            layer.views(haste)[0][:] *= np.sqrt(self._codes[: layer.inputs])
        return haste

    def _haste_for(self, params: Floats) -> Floats:
        """Slow a narrow Gaussian's mean, or one step would take it beyond all its samples."""
        log_gains, log_std = params[self._spans["scalars"]], params[self._spans["log_std"]]
        narrowest = np.exp(log_std - (log_gains if len(log_gains) else 0)).min(initial=_NARROW)
        if narrowest >= _NARROW:
            return self._usual_haste
        haste = self._usual_haste.copy()
        for span in (self._policy, self._spans["scalars"]):
            haste[span] *= narrowest / _NARROW
        return haste

    def _fullness(self, state: PolicyState, batch: Batch, fresh: int) -> float:
        """The share of the learning rate that the replay buffer's contents allow.

        A trained policy that starts with an empty one would be overfitted to its first few steps.
        """
        settings, scales = self._settings, state.scales
        assert scales
        enough = min(_ENOUGH_BATCHES * settings.batch_size, settings.replay_size)
        wanted = min(scales.steps + scales.inherited, enough)
        return min((batch.held + fresh) / wanted, 1) if settings.replay_share else 1

    def _inputs(self, state: PolicyState, steps: Steps) -> Doubles:
        """The steps' observations as the network sees them. Packed images give no columns."""
        mean, scale, clip = state.weights.scaling[:, : 0 if self._network.pieces else None]
        inputs: Doubles = ((steps.obs[:, : len(mean)] - mean) * scale).clip(-clip, clip)
        return inputs

    def _discount(self, scales: Scales) -> float:
        """The discount at this point of the run."""
        return self._settings.gamma * (1 - _COLD * (1 - scales.warmth) ** 3)

    def _units(self, scales: Scales) -> list[ValueUnits]:
        """The critic's units for each seat."""
        units = scales.units(self._discount(scales))
        return units if self._settings.normalize_rewards else [ValueUnits(1.0)] * len(units)

    def _seats_of(self, steps: Steps) -> Ints:
        """The seat of each row's agent, or 0 if no agents share the policy."""
        if not self._seats:
            return np.zeros(len(steps.ends), np.int64)
        seats: Ints = steps.obs[:, self._seats.start : self._seats.stop].argmax(axis=1)
        return seats

    def _stretch_means(self, params: Floats, power: int) -> None:
        """Work the gains into the last layer or, with a power of -1, take them out again.

        Actors and stored policies so need none, while Adam's steps are in proportion to them.
        """
        if self._last_layer:
            gains, heads = (
                np.exp(power * params[self._spans["scalars"]]),
                self._network.head.outputs,
            )
            rescaling.stretch_means(self._last_layer, params, heads, gains, self._quantities.origin)


def _quantities_of(actions: Space) -> Quantities:
    """The bounds and the origin of each number of the Box actions."""
    layout = action_layout(actions)
    commands = np.array([layout.low, layout.high, np.clip(0, layout.low, layout.high)])
    limit = np.finfo(np.float32).max
    table = layout.actions_of(commands)[:, len(layout.groups) :].clip(-limit, limit)
    return Quantities(*np.ascontiguousarray(table, np.float32))


def _seat_columns(observations: Any, agents: int) -> range:
    """The columns of a network's input that hold the agent's seat. See policy/spaces/seats.py."""
    start = observation_size(observations[0]) if agents > 1 else 0
    return range(start, start + agents + 1) if agents > 1 else range(0)
