"""Plain float64 NumPy oracles for the kernels, written from the formulas."""

import numpy as np
from msgspec.structs import replace
from scipy import special, stats

from yimpala.core.arrays import split_into
from yimpala.policy.heads.stochastic import Stochastic
from yimpala.policy.layers.sequential import Sequential, dense_layers
from yimpala.policy.network import Blueprint, Network
from yimpala.replay.columns import CUT, GOES_ON, Sizes, Steps


def network(inputs, hidden, heads, activation, critic, stds=0, units=0):
    """`hidden` are the widths of dense layers, or any `Sequential`."""
    towers = {"none": [heads], "shared": [heads + 1], "separate": [heads, 1]}[critic]
    layers = hidden if isinstance(hidden, Sequential) else dense_layers(hidden, activation)
    parts = Blueprint(inputs, None, layers, recurrent=units).parts(*towers)
    return Network(parts, Stochastic(heads, stds), () if critic == "none" else ("value",))


def outputs(net, params, obs):
    """`[sample, output]` of an MLP, by its layers' definitions, tower after tower."""
    [mlp] = net.parts if isinstance(net, Network) else [net]
    tensors, x = iter(split_into(params, mlp.shapes())), np.asarray(obs, float)
    return np.hstack([tower.define(np, x, tensors) for tower, _ in mlp.each_tower()])


def log_prob_and_entropy(net, groups, params, obs, actions, masks=None):
    heads = outputs(net, params, obs)[:, : net.head.outputs]
    logits, means = np.split(heads, [sum(groups)], axis=1)
    logits = np.where(masks, logits, -np.inf) if np.size(masks) > 1 else logits
    normal = stats.norm(means, np.exp(np.asarray(params[len(params) - net.head.stds :], float)))
    log_prob = normal.logpdf(actions[:, len(groups) :]).sum(1)
    # Beside choices, the Gaussian gets no bonus.
    entropy = 0 if len(groups) else normal.entropy().sum(1)
    for part, own in enumerate(np.split(logits, np.cumsum(groups, dtype=int), axis=1)[:-1]):
        logs = special.log_softmax(own, axis=1)
        log_prob = log_prob + logs[np.arange(len(obs)), actions[:, part].astype(int)]
        entropy = entropy + special.entr(np.exp(logs)).sum(1)
    return log_prob, entropy


def vtrace(trace, ratios, rewards, values, ends, bootstraps):
    """Equation 1 of the IMPALA paper as the sum that it is. Returns targets and advantages."""
    following = np.where(ends == GOES_ON, np.roll(values, -1), bootstraps)
    deltas = rewards * trace.reward_scale + trace.gamma * following - values
    rhos, cs = np.minimum(ratios, trace.rho_clip), trace.lam * np.minimum(ratios, trace.trace_clip)
    targets = np.array(values, float)
    for s in range(len(values)):
        last = s + np.argmax(ends[s:] != GOES_ON)
        for t in range(s, last + 1):
            targets[s] += trace.gamma ** (t - s) * np.prod(cs[s:t]) * rhos[t] * deltas[t]
    mixed = np.roll(trace.lam * targets + (1 - trace.lam) * values, -1)
    beyond = np.where(ends == GOES_ON, mixed, bootstraps)
    return targets, rewards * trace.reward_scale + trace.gamma * beyond - values


def random_steps(rng, n, inputs=3, groups=(2,), stds=0, masked=False, units=0):
    ends = rng.choice(3, n, p=[0.9, 0.05, 0.05]).astype(np.uint8)
    ends[-1] = CUT
    choices = rng.integers(groups, size=(n, len(groups))) if len(groups) else np.zeros((n, 0), int)
    actions = np.hstack([choices, rng.normal(size=(n, stds))])
    floats = {
        "obs": rng.normal(size=(n, inputs)),
        "actions": actions,
        "log_probs": -rng.uniform(0.3, 2, n),
        "rewards": rng.normal(size=n),
        "discounted": rng.normal(size=n),
        "final_obs": rng.normal(size=(np.sum(ends == CUT), inputs)),
    }
    sizes = Sizes(inputs, actions.shape[1], flags=sum(groups) * masked, units=units)
    blank = Steps.zeros(sizes, n, np.sum(ends == CUT), np.count_nonzero(ends))
    for states in (blank.states, blank.final_states):
        states[:] = rng.uniform(-1, 1, states.shape)
    if masked:
        blank.masks[:] = rng.random(blank.masks.shape) < 0.5
        np.put_along_axis(blank.masks, choices + np.cumsum(groups) - groups, 1, axis=1)
    return replace(blank, ends=ends, **{name: array.astype("f") for name, array in floats.items()})


def gru_step(net, params, obs, state):
    """The outputs and the next state, for rows of observations and of states."""
    n, at = net.state_size, net.parts[0].size
    matrix, biases, rest = np.split(params[at:], [3 * n * n, 3 * n * (n + 1)])
    x = np.split(outputs(net.parts[0], params, obs), 3, axis=1)
    u = np.split(state @ matrix.reshape(n, -1) + biases, 3, axis=1)
    reset, keep = special.expit(x[0] + u[0]), special.expit(x[1] + u[1])
    state = keep * state + (1 - keep) * np.tanh(x[2] + reset * u[2])
    return outputs(net.parts[-1], rest, state), state


def recurrent_states(net, params, steps):
    """The state after each row. Stretches run side by side, from the states that they carry."""
    after = np.zeros((len(steps.ends), net.state_size))
    rows, state = np.flatnonzero(np.append(CUT, steps.ends[:-1])), steps.states
    while len(rows):
        after[rows] = gru_step(net, params, steps.obs[rows], state)[1]
        rows = rows[steps.ends[rows] == GOES_ON]
        rows, state = rows + 1, after[rows]
    return after


def without_memory(net, params, steps):
    """A plain network, its parameters and observations, with the recurrent one's outputs."""
    if not net.state_size:
        return net, params, steps.obs
    plain = replace(net, parts=net.parts[-1:])
    return plain, params[-plain.size :], recurrent_states(net, params, steps)
