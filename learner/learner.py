"""The learner: a batch in, a new version out."""

import math
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from ..core.arrays import Floats, Ints, Observations, joined
from ..core.errors import DivergedError, InputError
from ..kernels.randomness import generator, named_stream
from ..policy.model import Model
from ..policy.network import Network
from ..policy.normalise import LEAST_EPSILON, Statistics
from ..policy.parts.base import Place
from ..policy.spaces import Spaces, action_layout, is_nested
from ..policy.spaces.actions import action_parts
from ..policy.weights import Weights, transplant
from ..replay.columns import CUT, Sizes, Steps, sizes_of
from ..replay.sources import Batch
from .algorithm import algorithm_of
from .losses import TERMS, Context
from .normaliser import Normaliser
from .optimiser import NORM, Adam, learning_rate
from .returns import Estimates, Trace
from .reward_scale import RewardScale
from .settings import Settings
from .staleness import Staleness, count_batch
from .update.updater import Updater

# The steps that a saved policy's statistics count for, so that new ones shift them slowly.
_INHERITED_STEPS = 100_000
_NO_LENGTHS = np.zeros(0, np.int64)


class LearnerState(msgspec.Struct, frozen=True):
    """All that the learner carries from one update to the next."""

    weights: Weights
    adam: Floats  # its moments
    observations: Statistics
    returns: RewardScale
    env_steps: int
    gradient_steps: int
    staleness: Staleness
    replay_staleness: Staleness
    least_epsilon: float = LEAST_EPSILON  # of the observations' normalisation
    targets: dict[str, Floats] = {}  # by the names of `Network.spans`
    # Those of a game's further policies. The `weights` above hold theirs too.
    others: tuple["LearnerState", ...] = ()


class Learner:
    """Trains one network. An update that fails or is called off leaves `state` as it was."""

    def __init__(
        self,
        settings: Settings,
        network: Network,
        spaces: Spaces,
        seed: int,
        threads: int,
        sizes: Sizes | None = None,
    ) -> None:
        self._settings, self._network, self._seed = settings, network, seed
        self._algorithm, self._constants = algorithm_of(settings), settings.for_kernels()
        self._algorithm.check_stages(network)
        self._spans = network.spans()
        self._groups = action_layout(spaces[1]).groups
        self._sizes = sizes or sizes_of(network, spaces[1])
        self._normaliser = Normaliser(network, spaces[0], settings.normalize_obs)
        self._heads = list(action_parts(spaces[1])) if is_nested(spaces[1]) else []
        place = Place(settings.device, settings.precision) if settings.uses_torch else None
        self._updater = Updater(Model(network, place), threads)
        self._last: Estimates | None = None
        self._samples, self._grad_norm = 0, 0.0
        params = Model(network).initial_params(generator(seed, 0, 0, 0), settings.log_std)
        observations, returns = Statistics.empty(network.inputs), RewardScale.of(0, 0, 1)
        weights = Weights(0, params, self._normaliser.scaling(observations, LEAST_EPSILON), 1.0)
        self.state = LearnerState(
            weights=weights,
            adam=np.zeros((2, len(params)), np.float32),
            observations=observations,
            returns=returns,
            env_steps=0,
            gradient_steps=0,
            staleness=Staleness(),
            replay_staleness=Staleness(),
            targets=self._targets_in(params),
        )

    @property
    def threads(self) -> int:
        """Those that its updates have had work for."""
        return self._updater.threads

    def restore(self, state: LearnerState) -> None:
        """Go on from a checkpoint."""
        if list(state.targets) != list(self._algorithm.targets):
            raise InputError(f"The checkpoint is not one of {self._settings.algo}.")
        self.state = state

    def start_from(self, source: Network, trained: Weights) -> None:
        """Take a saved policy as version 0."""
        state = self.state
        params = transplant(source, trained.params, self._network, state.weights.params)
        count = _INHERITED_STEPS if trained.version else 0
        observations = Statistics.behind(trained.scaling, count)
        returns = RewardScale.of(count, 0, trained.reward_scale**-2)
        weights = replace(trained, version=0, params=params)
        state = replace(state, weights=weights, observations=observations, returns=returns)
        self.state = replace(state, targets=self._targets_in(params))

    def observe(self, steps: Steps) -> None:
        """Take these steps into the normalisation, ahead of any update."""
        self.state = self._having_seen(self.state, steps)

    def load_kernels(self) -> None:
        """Compile an update's kernels, or load them from the cache, on a batch of one step."""
        steps = Steps.zeros(self._sizes, 1, 1)
        steps.ends[0] = CUT
        settings = self._settings.model_copy(update={"epochs": 1})
        self._train(self.state, steps, np.ones(1, np.int64), settings, lambda: False)
        self._having_seen(self.state, steps)
        self.reset_diagnostics()

    def update(self, batch: Batch, called_off: Callable[[], bool]) -> bool:
        """Let the algorithm make the next version. False if it was called off."""
        state, version = self.state, self.state.weights.version
        fresh = Steps.join([item.steps for item in batch.fresh])
        for part, (steps, lengths, settings) in enumerate(self._parts_of(batch, fresh)):
            rewards = state.returns.tamed(steps.rewards, kept=bool(batch.draws))
            steps = replace(steps, rewards=rewards)
            if not (trained := self._train(state, steps, lengths, settings, called_off, part)):
                return False
            self._last, adam = trained
            taken, samples, self._grad_norm = adam.state[: NORM + 1].tolist()
            self._samples += int(samples)
            weights = replace(state.weights, params=adam.params)
            state = replace(state, weights=weights, adam=adam.moments, gradient_steps=int(taken))
            state = replace(state, targets=self._targets_in(adam.targets))

        state = self._having_seen(state, fresh, [item.steps.obs for item in batch.relabelled])
        weights = replace(state.weights, version=version + 1)
        self.state = replace(state, weights=weights, env_steps=state.env_steps + len(fresh))
        count_batch(batch, version, state.staleness, state.replay_staleness)
        return True

    def diagnostics(self) -> dict[str, float | None]:
        """Mean loss terms since they were reset, and figures of the last batch."""
        sums, count = self._updater.sums().tolist(), self._samples
        figures = {
            name: total / count if count else None for name, total in zip(TERMS, sums, strict=False)
        }
        figures |= {"explained_variance": None, "mean_rho": None, "grad_norm": self._grad_norm}
        figures["lr"] = learning_rate(self._settings, self.state.env_steps)
        if last := self._last:
            figures["mean_rho"] = float(last.rhos.mean())
            spread = float(last.targets.var(dtype=np.float64))
            if spread > 0:
                error = float((last.targets - last.values).var(dtype=np.float64))
                figures["explained_variance"] = 1 - error / spread
        return figures | self._algorithm.measure(self.state.weights.params[self._spans["scalars"]])

    def entropies(self) -> dict[str, float]:
        """That of each part of a Dict or a Tuple of actions, over the same samples."""
        log_std = self.state.weights.params[self._spans["log_std"]]
        if not (self._heads and self._samples and len(self._groups) + len(log_std)):
            return {}
        choices = self._updater.sums()[len(TERMS) :] / self._samples
        quantities = log_std + 0.5 * math.log(2 * math.pi * math.e)
        return {
            head.part.key: float((quantities if head.is_box else choices)[head.among].sum())
            for head in self._heads
        }

    def reset_diagnostics(self) -> None:
        """Start the means anew."""
        self._samples = 0
        self._updater.clear_sums()

    def close(self) -> None:
        """End the helper threads."""
        self._updater.close()

    def _parts_of(self, batch: Batch, fresh: Steps) -> Iterator[tuple[Steps, Ints, Settings]]:
        """The steps to descend on, their transitions' lengths and how. A warm-up has none."""
        settings = self._settings
        if batch.draws:
            for minibatches, copy_out in batch.draws.parts:
                drawn, sizes = copy_out(), {"epochs": 1, "minibatches": minibatches}
                yield drawn.steps, drawn.lengths, settings.model_copy(update=sizes)
            return
        if batch.share < 1:  # a few steps must not move the policy as far as a whole batch does
            settings = settings.model_copy(update={"lr": settings.lr * batch.share})
        yield Steps.join([fresh, *(item.steps for item in batch.replayed)]), _NO_LENGTHS, settings

    def _targets_in(self, params: Floats) -> dict[str, Floats]:
        return {name: params[self._spans[name]] for name in self._algorithm.targets}

    def _having_seen(
        self, state: LearnerState, steps: Steps, more: Sequence[Observations] = ()
    ) -> LearnerState:
        """The state with these steps in its normalisation, and `more` observations."""
        observations, returns, scaling = state.observations, state.returns, state.weights.scaling
        if self._normaliser.active:
            observations = self._normaliser.including(
                observations, joined([steps.obs, *more]) if more else steps.obs
            )
            scaling = self._normaliser.scaling(observations, state.least_epsilon)
        if self._settings.normalize_rewards:
            returns = returns.including(steps.rewards, steps.discounted, self._settings.gamma)
        weights = replace(state.weights, scaling=scaling, reward_scale=returns.factor)
        return replace(state, weights=weights, observations=observations, returns=returns)

    def _train(
        self,
        state: LearnerState,
        steps: Steps,
        lengths: Ints,
        settings: Settings,
        called_off: Callable[[], bool],
        part: int = 0,
    ) -> tuple[Estimates, Adam] | None:
        head, algorithm = self._network.head, self._algorithm
        weights, params = state.weights, joined([state.weights.params])
        adam = Adam.of(settings, params, state.adam, state.gradient_steps, state.env_steps)
        if state.targets:
            adam = adam._replace(targets=params.copy())
            for name, values in state.targets.items():
                adam.targets[self._spans[name]] = values
        stream = named_stream(self._seed, weights.version + part * 2**40)
        context = Context(
            settings=self._constants,
            trace=Trace.of(settings, weights.reward_scale),
            steps=steps.for_kernels(),
            estimates=Estimates.blank(len(steps)),
            cuts=np.empty(len(steps.final_obs), np.int64),
            groups=self._groups,
            heads=head.outputs,
            params=params,
            log_std=params[self._spans["log_std"]],
            own=algorithm.prepare(steps, lengths, params[self._spans["scalars"]], stream),
            targets=adam.targets if state.targets else (),
        )
        given = settings, steps, context, weights.scaling, adam, stream
        if not self._updater.run(algorithm.stages, *given, called_off):
            return None
        if not (math.isfinite(adam.state[NORM]) and np.isfinite(params).all()):
            raise DivergedError(_explain_nan(context.estimates, weights.version))
        return context.estimates, adam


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
