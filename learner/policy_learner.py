"""Trains one policy: its state and a batch in, its next state out."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.arrays import Floats, Ints, Observations, joined
from ..core.errors import DivergedError
from ..kernels.randomness import generator, named_stream
from ..policy.model import Model
from ..policy.network import Network
from ..policy.parts.base import Place
from ..policy.spaces import Spaces, action_layout, is_nested
from ..policy.spaces.actions import action_leaves
from ..policy.stored import StoredPolicy
from ..policy.weights import PolicyWeights, transplant
from ..replay.columns import CUT, Sizes, Steps, sizes_of
from ..replay.sources import Batch
from .adaptive.scales import Scales
from .algorithm import algorithm_of
from .losses.actor_critic import TERMS, Context
from .losses.returns import Estimates, Trace
from .normalisation import reward_scale, statistics
from .normalisation.observations import Normaliser
from .normalisation.reward_scale import RewardScale
from .normalisation.statistics import LEAST_EPSILON, Statistics
from .settings import Settings
from .timing import Midway
from .update.optimiser import NORM, STEPS, Adam, learning_rate
from .update.updater import Pause, Updater

# The steps that a saved policy's statistics count for, so that new ones shift them slowly.
INHERITED_STEPS = 100_000
# A version's weight in the average, and the pull towards that, grow as these powers of the time.
_AVERAGE_RECENCY, _PULL_POWER = 4, 3
_NO_LENGTHS = np.zeros(0, np.int64)


class PolicyState(msgspec.Struct, frozen=True):
    """What one policy's training carries from one update to the next."""

    weights: PolicyWeights
    adam: Floats  # its moments
    observations: Statistics
    returns: RewardScale
    gradient_steps: int
    least_epsilon: float = LEAST_EPSILON  # of the observations' normalisation
    targets: dict[str, Floats] = {}  # the target weights, by the names of `Network.spans`
    scales: Scales | None = None  # under `adaptive`
    average: Floats | None = None  # of the parameters, under `average_weights`

    def check_fits(self, network: Network) -> None:
        """Raise `ValueError` unless the shapes are the network's. Kernels check no bounds."""
        self.weights.check_fits(network)
        spans = [network.spans()[name] for name in self.targets]
        arrays: list[Any] = [self.adam, *self.targets.values()]
        arrays += self.observations.table, self.returns.table
        arrays.append(self.weights.params if self.average is None else self.average)
        if [(array.shape, array.dtype.char) for array in arrays] != [
            ((2, network.size), "f"),
            *(((span.stop - span.start,), "f") for span in spans),
            ((statistics.ROWS, network.inputs), "d"),
            ((reward_scale.ROWS, reward_scale.BANDS), "d"),
            ((network.size,), "f"),
        ]:
            raise ValueError("its arrays do not fit its network")


class _TrainingData(NamedTuple):
    """The steps and settings for one call of the compiled update."""

    steps: Steps
    lengths: Ints  # the steps in each transition, if transitions were drawn
    settings: Settings  # with its own epochs, minibatches or learning rate
    number: int = 0  # its place among the calls for one batch
    calls: int = 1  # for that batch


class PolicyLearner:
    """Owns the buffers and threads that train one network. It never changes a state in place."""

    observation_recency = 0  # see `Statistics.including`

    def __init__(
        self,
        settings: Settings,
        network: Network,
        spaces: Spaces,
        *,
        seed: int,
        threads: int,
        sizes: Sizes | None = None,
        agents: int = 0,
    ) -> None:
        """`agents` is the number of a game's agents that share the policy."""
        self._agents = agents
        self._settings, self._network, self._seed = settings, network, seed
        self._algorithm, self._constants = algorithm_of(settings), settings.for_kernels()
        self._algorithm.check_stages()
        self._spans, self._terms = network.spans(), (*TERMS, *self._algorithm.terms)
        self._groups = action_layout(spaces[1]).groups
        self._sizes = sizes or sizes_of(network, spaces[1])
        self._normaliser = Normaliser(
            network, spaces[0], settings.normalize_obs, self.observation_recency
        )
        self._leaves = list(action_leaves(spaces[1])) if is_nested(spaces[1]) else []
        place = Place(settings.device, settings.precision) if settings.uses_torch else None
        sums = len(self._terms) + len(self._groups)
        self._updater = Updater(Model(network, place), threads, sums)
        self._haste = np.zeros(0, np.float32)  # see `Adam.haste`
        self._last: Estimates | None = None
        self._samples, self._grad_norm = 0, 0.0
        self.preview: Midway[PolicyWeights] | None = None  # until it has been served

    @property
    def threads(self) -> int:
        """The number of threads that updates have had work for."""
        return self._updater.threads

    def first_state(self, saved: StoredPolicy | None = None) -> PolicyState:
        """Version 0: random weights, or those of a `saved` policy with its normalisation."""
        network, rng = self._network, generator(self._seed, 0, 0, 0)
        params = Model(network).initial_params(rng, self._settings.log_std)
        observations = Statistics.empty(network.inputs)
        returns = RewardScale.of(count=0, mean=0, variance=1)
        scaling = self._normaliser.scaling(observations, LEAST_EPSILON)
        weights = PolicyWeights(version=0, params=params, scaling=scaling, reward_scale=1.0)
        if saved:
            params = transplant(saved.network, saved.weights.params, network, params)
            weights = replace(saved.weights, version=0, params=params, value_units=())
            count = INHERITED_STEPS if saved.weights.version else 0
            observations = Statistics.from_scaling(weights.scaling, count)
            returns = RewardScale.of(count, mean=0, variance=weights.reward_scale**-2)
        moments = np.zeros((2, len(params)), np.float32)
        targets = self._targets_in(params)
        return PolicyState(
            weights, moments, observations, returns, gradient_steps=0, targets=targets
        )

    def load_kernels(self, state: PolicyState) -> None:
        """Compile an update's kernels, or load them from the cache, on a batch of one step."""
        steps = Steps.zeros(self._sizes, rows=1, cuts=1)
        steps.ends[0] = CUT
        settings = self._settings.model_copy(update={"epochs": 1})
        data = _TrainingData(steps, np.ones(1, np.int64), settings)
        self._descend(state, data, env_steps=0, is_cancelled=lambda: False)
        self.observe(state, steps)
        self.reset_diagnostics()

    def update(
        self, state: PolicyState, batch: Batch, env_steps: int, is_cancelled: Callable[[], bool]
    ) -> PolicyState | None:
        """The state after learning from a batch, or None if that was cancelled.

        `env_steps` are the run's steps so far, which set the learning rate.
        """
        if not batch.fresh:  # in a game, only other policies may have acted
            return state
        fresh = Steps.join([item.steps for item in batch.fresh])
        if not (trained := self.train(state, batch, fresh, env_steps, is_cancelled)):
            return None
        return self.observe(trained, fresh, [item.steps.obs for item in batch.relabelled])

    def train(
        self,
        state: PolicyState,
        batch: Batch,
        fresh: Steps,
        env_steps: int,
        is_cancelled: Callable[[], bool],
    ) -> PolicyState | None:
        """The gradient steps of `update`, without its statistics. `fresh` is the batch's own."""
        for data in self._training_data(batch, fresh):
            rewards = state.returns.clipped(data.steps.rewards, kept=bool(batch.draws))
            data = data._replace(steps=replace(data.steps, rewards=rewards))
            if not (trained := self._descend(state, data, env_steps, is_cancelled)):
                return None
            self._last, adam = trained
            gradient_steps, samples, self._grad_norm = adam.state[: NORM + 1].tolist()
            self._samples += int(samples)
            state = replace(
                state,
                weights=replace(state.weights, params=adam.params),
                adam=adam.moments,
                gradient_steps=int(gradient_steps),
                targets=self._targets_in(adam.target_params),
            )
        return self._averaged(state, env_steps + len(fresh))

    def adjusted(self, context: Context, state: PolicyState, env_steps: int) -> Context:
        """The context of an update, as a subclass wants it."""
        return context

    def for_acting(self, params: Floats) -> Floats:
        """A copy of the parameters under training, in the form in which a version has them."""
        return joined([params])

    def observe(
        self, state: PolicyState, steps: Steps, more: Sequence[Observations] = ()
    ) -> PolicyState:
        """The state with these steps, and `more` observations, in its running statistics."""
        observations, returns, scaling = state.observations, state.returns, state.weights.scaling
        if self._normaliser.active:
            rows = joined([steps.obs, *more]) if more else steps.obs
            observations = self._normaliser.including(observations, rows)
            scaling = self._normaliser.scaling(observations, state.least_epsilon)
        if self._settings.normalize_rewards:
            returns = returns.including(steps.rewards, steps.discounted, self._settings.gamma)
        weights = replace(state.weights, scaling=scaling, reward_scale=returns.factor)
        return replace(state, weights=weights, observations=observations, returns=returns)

    def diagnostics(self, state: PolicyState, env_steps: int) -> dict[str, float | None]:
        """The means of the loss terms since they were reset, and figures of the last batch."""
        sums, count = zip(self._terms, self._updater.sums().tolist(), strict=False), self._samples
        figures = {name: total / count if count else None for name, total in sums}
        figures |= {"explained_variance": None, "mean_rho": None, "grad_norm": self._grad_norm}
        figures["lr"] = learning_rate(self._settings, env_steps)
        if last := self._last:
            figures["mean_rho"] = float(last.rhos.mean())
            spread = float(last.targets.var(dtype=np.float64))
            if spread > 0:
                error = float((last.targets - last.values).var(dtype=np.float64))
                figures["explained_variance"] = 1 - error / spread
        return figures | self._algorithm.measure(state.weights.params[self._spans["scalars"]])

    def entropies(self, state: PolicyState) -> dict[str, float]:
        """The mean entropy of each leaf of a Dict or a Tuple of actions, since the last reset."""
        log_std, sums = state.weights.params[self._spans["log_std"]], self._updater.sums()
        if not (self._leaves and self._samples and len(self._groups) + len(log_std)):
            return {}
        choices = sums[len(sums) - len(self._groups) :] / self._samples
        quantities = log_std + 0.5 * math.log(2 * math.pi * math.e)
        return {
            leaf.key: float((quantities if leaf.is_box else choices)[leaf.indices].sum())
            for leaf in self._leaves
        }

    def reset_diagnostics(self) -> None:
        """Start the means of the loss terms anew."""
        self._samples = 0
        self._updater.clear_sums()

    def close(self) -> None:
        """End the helper threads."""
        self._updater.close()

    def _training_data(self, batch: Batch, fresh: Steps) -> Iterator[_TrainingData]:
        """Yield a batch's own steps or, a chunk at a time, the transitions drawn for it."""
        settings = self._settings
        if batch.draws:
            for number, (minibatches, copy_out) in enumerate(batch.draws.chunks):
                own = settings.model_copy(update={"epochs": 1, "minibatches": minibatches})
                yield _TrainingData(*copy_out(), own, number, len(batch.draws.chunks))
            return
        if batch.share < 1:  # a few steps must not move the policy as far as a whole batch does
            settings = settings.model_copy(update={"lr": settings.lr * batch.share})
        steps = Steps.join([fresh, batch.replayed.steps]) if batch.replayed else fresh
        yield _TrainingData(steps, _NO_LENGTHS, settings)

    def _averaged(self, state: PolicyState, env_steps: int) -> PolicyState:
        """The state with its running average updated, and with its parameters drawn towards that.

        Best responses chase each other round a mixed equilibrium, and their average lies near it.
        Stale steps widen that circle, and the pull narrows it.
        """
        horizon, params = self._settings.lr_horizon, state.weights.params
        if not (self._settings.average_weights and horizon and env_steps <= horizon):
            return state
        average = params if state.average is None else state.average
        rate = (1 + _AVERAGE_RECENCY) / (state.weights.version + 1 + _AVERAGE_RECENCY)
        average = average + rate * (params - average)
        params = params + (env_steps / horizon) ** _PULL_POWER * (average - params)
        return replace(state, weights=replace(state.weights, params=params), average=average)

    def _targets_in(self, params: Floats) -> dict[str, Floats]:
        """The slices of a parameter vector that the algorithm keeps target weights for."""
        return {name: params[self._spans[name]] for name in self._algorithm.target_weights}

    def _descend(
        self,
        state: PolicyState,
        data: _TrainingData,
        env_steps: int,
        is_cancelled: Callable[[], bool],
    ) -> tuple[Estimates, Adam] | None:
        """Run the algorithm's stages on a copy of the parameters, held by the returned `Adam`."""
        algorithm, steps, settings = self._algorithm, data.steps, data.settings
        weights, params = state.weights, joined([state.weights.params])
        adam = Adam.of(settings, params, state.adam, state.gradient_steps, env_steps)
        adam = adam._replace(haste=self._haste)
        if state.targets:
            adam = adam._replace(target_params=params.copy())
            for name, values in state.targets.items():
                adam.target_params[self._spans[name]] = values
        stream = named_stream(self._seed, weights.version + data.number * 2**40)
        context = Context(
            settings=self._constants,
            trace=Trace.of(settings, weights.reward_scale),
            steps=steps.for_kernels(),
            estimates=Estimates.blank(steps.rewards),
            cuts=np.empty(len(steps.final_obs), np.int64),
            groups=self._groups,
            heads=self._network.head.outputs,
            params=params,
            target_params=adam.target_params if state.targets else params,
            scalars=params[self._spans["scalars"]],
            log_std=params[self._spans["log_std"]],
            further=algorithm.further_estimates(steps),
            own=algorithm.prepare(steps, data.lengths, stream),
        )
        context = self.adjusted(context, state, env_steps)
        serve = functools.partial(self._serve_preview, state, data, adam)
        pause = Pause(self.preview.nanoseconds, serve) if self.preview else None
        given = settings, steps, context, weights.scaling, adam, stream, is_cancelled, pause
        if not self._updater.run(algorithm.stages, *given):
            return None
        if not (math.isfinite(adam.state[NORM]) and np.isfinite(params).all()):
            raise DivergedError(_explain_nan(context.estimates, weights.version))
        return context.estimates, adam

    def _serve_preview(self, state: PolicyState, data: _TrainingData, adam: Adam) -> None:
        """Hand over the weights as they are now, unless the update is about to be discarded."""
        preview, self.preview, settings = self.preview, None, data.settings
        if preview and math.isfinite(adam.state[NORM]):
            steps = (adam.state[STEPS] - state.gradient_steps) / settings.epochs
            done = (data.number + min(steps / settings.minibatches, 1)) / data.calls
            preview.receive(replace(state.weights, params=self.for_acting(adam.params)), 1 - done)


def _explain_nan(estimates: Estimates, version: int) -> str:
    """Name the first stage of an update whose numbers were not finite."""
    stages = {
        "the network's output": (estimates.values, estimates.reference),
        "a return": (estimates.targets, estimates.advantages),
    }
    bad = (name for name, arrays in stages.items() if not np.isfinite(arrays).all())
    return (
        f"The gradient of update {version + 1} is NaN or infinite, starting from "
        f"{next(bad, 'the loss')}. The update was discarded. Lower --lr, or scale down very "
        "large rewards or observations."
    )
