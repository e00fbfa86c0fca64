"""The learner: a batch in, a new version out."""

import math
from collections.abc import Callable

import msgspec
import numpy as np
from msgspec.structs import replace

from ..policy.arrays import Flags, Floats, Ints
from ..policy.errors import RunError
from ..policy.network import Model, Network
from ..policy.normalise import Moments, moments_behind, observation_scaling, reward_scale
from ..policy.transplant import transplant
from ..policy.weights import Weights
from ..replay.buffer import ReplayBuffer, Versioned
from ..replay.trajectory import CUT, Steps
from .losses import TERMS, Loss
from .optimiser import adam, learning_rate
from .returns import Batch, Trace, vtrace
from .settings import Settings
from .staleness import Staleness
from .sweep import ASSESS, DESCEND, Sweeper, split

# The steps that a saved policy's statistics count for, so that new ones shift them slowly.
_INHERITED_STEPS = 100_000


class LearnerState(msgspec.Struct, frozen=True):
    """All that the learner carries from one update to the next."""

    weights: Weights
    adam: Floats  # [2, parameter]
    observations: Moments
    returns: Moments
    env_steps: int
    gradient_steps: int
    staleness: Staleness
    replay_staleness: Staleness


class Learner:
    """Trains one network. An update that fails or is called off leaves `state` as it was."""

    _reuse = DESCEND  # the pass over rows whose targets are kept

    def __init__(
        self,
        settings: Settings,
        network: Network,
        groups: Ints,
        measured: Flags,
        seed: int,
        threads: int,
    ) -> None:
        self._settings, self._network, self._seed = settings, network, seed
        self._layers = network.layers()
        pixels = network.module and network.module.pixel_scale
        self._normalised = measured & (settings.normalize_obs and not pixels)
        self._normalises = bool(self._normalised.any())
        self._loss = Loss(
            groups,
            network.heads,
            min(settings.rho_floor, settings.rho_clip),
            settings.ppo_clip,
            settings.entropy_cost,
            settings.value_cost,
        )
        self._sweeper = _sweeper(settings, network, threads)
        self._replay = ReplayBuffer(settings.replay_size)
        self._last: Batch | None = None
        self._visits, self._grad_norm = 0, 0.0
        params = network.initial_params(self._rng(0), settings.log_std)
        observations = Moments.empty(network.inputs)
        weights = Weights(0, params, observation_scaling(observations, self._normalised), 1.0)
        moments = np.zeros((2, len(params)), np.float32)
        self.state = LearnerState(
            weights, moments, observations, Moments.empty(1), 0, 0, Staleness(), Staleness()
        )

    def start_from(self, source: Network, trained: Weights) -> None:
        """Take a saved policy as version 0."""
        state = self.state
        params = transplant(source, trained.params, self._network, state.weights.params)
        count = _INHERITED_STEPS if trained.version else 0
        observations, returns = moments_behind(trained.scaling, trained.reward_scale, count)
        weights = replace(trained, version=0, params=params)
        self.state = replace(state, weights=weights, observations=observations, returns=returns)

    def load_kernels(self) -> None:
        """Compile an update's kernels, or load them from the cache, on a batch of one step."""
        obs = np.zeros((1, self._network.inputs), self._network.dtype)
        action = np.zeros((1, len(self._loss.groups) or self._network.stds), np.float32)
        zero = np.zeros(1, np.float32)
        steps = Steps(obs, action, zero, zero, zero, np.full(1, CUT, np.uint8), obs)
        # One gradient step is enough, however many epochs there are.
        self._descend(steps, called_off=lambda: self._visits > 0)
        self.state.observations.including(obs)
        self.diagnostics()

    def update(self, fresh: list[Versioned], called_off: Callable[[], bool]) -> bool:
        """Train on fresh trajectories and a share of replayed ones. False if called off."""
        settings, state, version = self._settings, self.state, self.state.weights.version
        new = Steps.join([item.steps for item in fresh])
        replayed = self._replayed(len(new))
        steps = Steps.join([new, *(item.steps for item in replayed)])

        trained = self._descend(steps, called_off)
        if trained is None:
            return False

        params, moments, gradient_steps = trained
        state = self._having_seen(state, new)
        self.state = replace(
            state,
            weights=replace(state.weights, version=version + 1, params=params),
            adam=moments,
            env_steps=state.env_steps + len(new),
            gradient_steps=gradient_steps,
        )
        for item in fresh:
            state.staleness.add(version - item.version, len(item.steps))
            if settings.replay_share:
                self._replay.add(item)
        for item in replayed:
            state.replay_staleness.add(version - item.version, len(item.steps))
        return True

    def diagnostics(self) -> dict[str, float | None]:
        """Mean loss terms since the last call, and figures of the last batch."""
        means = self._sweeper.take_sums() / max(self._visits, 1)
        self._visits = 0
        figures: dict[str, float | None] = dict(zip(TERMS, means.tolist(), strict=True))
        figures |= {"explained_variance": None, "mean_rho": None, "grad_norm": self._grad_norm}
        figures["lr"] = learning_rate(self._settings, self.state.env_steps)
        if batch := self._last:
            figures["mean_rho"] = float(batch.rhos.mean())
            spread = float(batch.targets.var(dtype=np.float64))
            if self._network.critic != "none" and spread > 0:
                error = float((batch.targets - batch.values).var(dtype=np.float64))
                figures["explained_variance"] = 1 - error / spread
        return figures

    def close(self) -> None:
        """End the helper threads."""
        self._sweeper.close()

    def _having_seen(self, state: LearnerState, steps: Steps) -> LearnerState:
        """The state with these steps in its normalisation."""
        observations, returns, scaling = state.observations, state.returns, state.weights.scaling
        if self._normalises:
            observations = observations.including(steps.obs)
            scaling = observation_scaling(observations, self._normalised)
        if self._settings.normalize_rewards:
            returns = returns.including(steps.discounted[:, None])
        weights = replace(state.weights, scaling=scaling, reward_scale=reward_scale(returns))
        return replace(state, weights=weights, observations=observations, returns=returns)

    def _descend(
        self, steps: Steps, called_off: Callable[[], bool]
    ) -> tuple[Floats, Floats, int] | None:
        """The parameters, Adam's moments and its step count after training on `steps`."""
        settings, state, net = self._settings, self.state, self._network
        params, moments, step = state.weights.params.copy(), state.adam.copy(), state.gradient_steps
        model = Model(self._layers, net.first_head, net.stds, params, state.weights.scaling)
        trace = self._trace()
        batch, rows = self._prepare(model, trace, steps), np.arange(len(steps))
        lr = learning_rate(settings, state.env_steps)

        # PPO shuffles, and keeps its targets. The others compute them as they descend.
        ppo = settings.algo == "ppo"
        rng = self._rng(1) if ppo else None
        for _ in range(settings.epochs):
            order = rng.permutation(len(steps)) if rng else rows
            for some in split(batch, order, settings.minibatches, whole_stretches=not ppo):
                if called_off():
                    return None
                tasks = self._reuse if ppo else ASSESS | DESCEND
                grad = self._sweeper.run(model, trace, self._loss, batch, some, tasks)
                step += 1
                self._visits += len(some)
                self._grad_norm = adam(
                    params,
                    moments,
                    grad,
                    len(some),
                    step,
                    lr,
                    settings.momentum,
                    settings.max_grad_norm,
                )
        if not (math.isfinite(self._grad_norm) and np.isfinite(params).all()):
            raise RunError(_blame(batch, state.weights.version))
        self._last = batch
        return params, moments, step

    def _prepare(self, model: Model, trace: Trace, steps: Steps) -> Batch:
        """A batch, with what must be known about all of it before the first gradient."""
        batch, algo = Batch.of(steps), self._settings.algo
        if algo == "reinforce":
            plain = trace._replace(lam=1.0, rho_clip=1.0, trace_clip=1.0, corrected=False)
            vtrace(plain, batch, 0, len(steps))
        else:
            batch.bootstraps[steps.ends == CUT] = self._sweeper.values(model, steps.final_obs)
        if algo == "ppo":
            self._sweeper.run(model, trace, self._loss, batch, np.arange(len(steps)), ASSESS)
        if algo != "impala":
            with np.errstate(invalid="ignore", over="ignore"):  # reported after the update
                batch.advantages[:] -= batch.advantages.mean()
                batch.advantages[:] /= batch.advantages.std(dtype=np.float64) + 1e-8
        return batch

    def _trace(self) -> Trace:
        settings = self._settings
        corrected = settings.correction == "vtrace"
        clips = (settings.rho_clip, settings.trace_clip) if corrected else (1.0, 1.0)
        scale = self.state.weights.reward_scale
        return Trace(settings.gamma, settings.gae_lambda, *clips, corrected, scale)

    def _replayed(self, fresh_steps: int) -> list[Versioned]:
        share, bound = self._settings.replay_share, self._settings.max_staleness
        if not share:
            return []
        oldest = 0 if bound is None else self.state.weights.version - bound
        return self._replay.sample(round(fresh_steps * share / (1 - share)), oldest, self._rng(2))

    def _rng(self, purpose: int) -> np.random.Generator:
        """A stream named by the seed and the version, so that a resume has none to restore."""
        version = self.state.weights.version if purpose else 0
        return np.random.default_rng(
            np.random.SeedSequence(self._seed, spawn_key=(0, purpose, version))
        )


def _sweeper(settings: Settings, network: Network, threads: int) -> Sweeper:
    if not settings.uses_torch:
        return Sweeper(network, threads)
    from .torch_sweep import TorchSweeper

    return TorchSweeper(network, threads, settings.device, settings.precision)


def _blame(batch: Batch, version: int) -> str:
    """Name the first stage of an update whose numbers were not finite."""
    stages = {
        "the network's output": (batch.values, batch.reference),
        "a return": (batch.targets, batch.advantages),
    }
    bad = (name for name, arrays in stages.items() if not np.isfinite(arrays).all())
    return (
        f"The gradient of update {version + 1} is NaN or infinite, starting from "
        f"{next(bad, 'the loss')}. The update was discarded. Lower --lr, or scale down very "
        "large rewards or observations."
    )
