"""Value targets and advantages. One scan serves V-trace, GAE and Monte-Carlo returns."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats, zeros
from ...kernels.elementary import exp
from ...kernels.intrinsics import part
from ...kernels.jit import kernel
from ...replay.columns import GOES_ON, Steps
from ..settings import Settings


class Trace(NamedTuple):
    """The constants of V-trace."""

    gamma: float
    lam: float
    rho_clip: float
    trace_clip: float
    corrected: bool  # if not, every importance ratio counts as 1
    reward_scale: float

    @classmethod
    def of(cls, settings: Settings, reward_scale: float) -> "Trace":
        """The constants that the options ask for."""
        corrected = settings.correction == "vtrace"
        clips = (settings.rho_clip, settings.trace_clip) if corrected else (1.0, 1.0)
        return cls(settings.gamma, settings.gae_lambda, *clips, corrected, reward_scale)


class Estimates(NamedTuple):
    """What an update computes for one of the network's values, with a number for each step."""

    reference: Floats  # log-probability under the weights that computed the targets
    values: Floats
    bootstraps: Floats  # where a stretch ends: the value of what follows, 0 after termination
    targets: Floats
    advantages: Floats  # without their importance weight, so that they can be standardised
    rhos: Floats  # the truncated importance weight
    rewards: Floats  # that the value is the discounted sum of, once they are scaled

    @classmethod
    def blank(cls, rewards: Floats) -> "Estimates":
        """The estimates for these rewards, with nothing computed yet."""
        return cls._make([*zeros(len(cls._fields) - 1, len(rewards)), rewards])


@kernel
def importance(trace: Trace, log_ratio: np.float32) -> Any:
    """The importance ratio pi / mu, or 1 without the correction."""
    return exp(log_ratio) if trace.corrected else np.float32(1)


@kernel
def vtrace(trace: Trace, steps: Steps, estimates: Estimates, start: int, stop: int) -> None:
    """Fill the targets, advantages and rhos of rows `start` to `stop`, given those after them.

    This is the recursion of Espeholt et al. 2018 (IMPALA), section 4.1, remarks 1 and 2:

        v[s] = V[s] + rho[s] * delta[s] + gamma * lambda * c[s] * (v[s+1] - V[s+1])

    The advantage discounts the same remainder by lambda, so on-policy it is GAE. With no critic
    and lambda 1, it is the Monte-Carlo return.
    """
    values, targets = estimates.values, estimates.targets
    following = remainder = 0.0  # V[s+1], and v[s+1] - V[s+1]
    if stop < len(values):
        following, remainder = values[stop], targets[stop] - values[stop]
    # The ratios have a loop of their own, which vectorises.
    n = stop - start
    ratios = part(estimates.rhos, start, n)
    pi, mu = part(estimates.reference, start, n), part(steps.log_probs, start, n)
    for i in range(n):
        ratios[i] = importance(trace, pi[i] - mu[i])
    for s in range(stop - 1, start - 1, -1):
        if steps.ends[s] != GOES_ON:
            following, remainder = estimates.bootstraps[s], 0.0
        rho, c = min(estimates.rhos[s], trace.rho_clip), min(estimates.rhos[s], trace.trace_clip)
        delta = estimates.rewards[s] * trace.reward_scale + trace.gamma * following - values[s]
        later = trace.gamma * trace.lam * remainder
        following, remainder = values[s], rho * delta + c * later
        targets[s] = following + remainder
        estimates.advantages[s] = delta + later
        estimates.rhos[s] = rho


@kernel
def td_error(trace: Trace, steps: Steps, estimates: Estimates, s: int) -> float:
    """delta[s] = r[s] + gamma V[s+1] - V[s]"""
    following = estimates.values[s + 1] if steps.ends[s] == GOES_ON else estimates.bootstraps[s]
    reward: float = estimates.rewards[s] * trace.reward_scale
    return reward + trace.gamma * float(following) - float(estimates.values[s])


@kernel
def retrace_advantages(
    trace: Trace, steps: Steps, estimates: Estimates, start: int, stop: int, lam: float
) -> None:
    """After `vtrace`, give the advantages a lambda of their own.

    A[s] = delta[s] + gamma * lambda * c[s+1] * A[s+1]
    """
    advantages = estimates.advantages
    for s in range(stop - 1, start - 1, -1):
        advantages[s] = td_error(trace, steps, estimates, s)
        if steps.ends[s] == GOES_ON:
            c = min(estimates.rhos[s + 1], trace.trace_clip)
            advantages[s] += trace.gamma * lam * c * advantages[s + 1]
