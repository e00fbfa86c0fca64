"""A policy as an ONNX graph, from the environment's observation to its action."""

import functools
import itertools
import re
from typing import Any

import numpy as np
from gymnasium import spaces

from ..core.arrays import Doubles
from ..core.errors import InputError
from ..core.imports import need
from .model import Model
from .network import VALUE
from .onnx_graph import IR_VERSION, OPSET, Graph
from .spaces import Space, action_layout, is_nested, leaves_of, may_be_large
from .spaces.actions import action_leaves
from .stored import StoredPolicy

onnx = need("onnx", "Export")


def _kind(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _batch_of(name: str, dtype: Any, shape: Any) -> Any:
    return onnx.helper.make_tensor_value_info(name, _kind(dtype), ["batch", *shape])


def _choice_bounds(space: Space) -> list[tuple[int, int]]:
    """Where each choice's logits, and its entries of a mask, start and stop."""
    return list(
        itertools.pairwise([0, *itertools.accumulate(action_layout(space).groups.tolist())])
    )


def _actions(graph: Graph, space: Space, logits: str, means: str) -> list[Any]:
    """The likeliest action, by the arithmetic of `to_commands`. Returns an output for each leaf."""
    layout, ends, declared = action_layout(space), _choice_bounds(space), []
    for leaf in action_leaves(space):
        if leaf.is_box:
            chosen = graph.columns(means, leaf.indices.start, leaf.indices.stop)
        else:
            each = (graph.columns(logits, *bounds) for bounds in ends[leaf.indices])
            chosen = graph("Concat", *(graph("ArgMax", one, axis=1) for one in each), axis=1)
        centre, reach, low, high = (numbers[leaf.columns] for numbers in layout[2:])
        stretched = graph("Mul", graph("Cast", chosen, to=_kind(np.float64)), reach)
        action = graph("Min", graph("Max", graph("Add", stretched, centre), low), high)
        own, name = leaf.space, f"action/{leaf.key}" if is_nested(space) else "action"
        if np.dtype(own.dtype).kind != "f":
            action = graph("Round", action)
        shaped = graph("Reshape", action, [-1, *(own.shape or ())])
        graph("Cast", shaped, to=_kind(own.dtype), named=name)
        declared.append(_batch_of(name, own.dtype, own.shape))
    return declared


def _flattened(graph: Graph, space: Space, name: str) -> str:
    """An input in the space's own shape and type, as a vector of float64."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        layout = action_layout(space)
        parts = np.repeat(np.arange(len(layout.groups)), layout.groups)
        codes = np.concatenate(list(map(np.arange, layout.groups))) + layout.low[parts].astype(int)
        whole = graph("Reshape", graph("Cast", name, to=_kind(np.int64)), [-1, len(layout.groups)])
        name = graph("Equal", graph("Gather", whole, parts, axis=1), codes)
    return graph("Reshape", graph("Cast", name, to=_kind(np.float64)), [-1, spaces.flatdim(space)])


def _input_name(name: str) -> str:
    taken = re.fullmatch(r"|(action|value)(/.*)?|valid|mask|state|next_state|step\d+(/.*)?", name)
    return f"obs/{name}" if taken else name


def _at_least(graph: Graph, conditions: str, least: int) -> str:
    """For each row, whether so many of its conditions hold."""
    counts = graph("ReduceSum", graph("Cast", conditions, to=_kind(np.int64)), [1], keepdims=0)
    return graph("GreaterOrEqual", counts, np.int64(least))


def _all_finite(graph: Graph, rows: str, width: int, dtype: Any) -> str:
    """For each row, whether it holds no NaN and no infinity."""
    return _at_least(graph, graph("Less", graph("Abs", rows), dtype(np.inf)), width)


def _inputs(
    graph: Graph, space: Space, named: bool, scaling: Doubles
) -> tuple[list[Any], str, list[str]]:
    """The inputs for an observation, the flat vector that they make, and the checks on them."""
    if named and not isinstance(space, spaces.Dict):
        raise InputError(f"Named inputs are for Dict observations, but these are {space}.")
    # Where a value lies this many standard deviations from zero, float32 would blur it.
    blurred = may_be_large(space) and (abs(scaling[0]) * scaling[1] > 1e4).any()
    parts = [(_input_name(p.key), p.space) for p in leaves_of(space)] if named else [("obs", space)]
    declared, vectors, checks = [], [], []
    for name, part in parts:
        if not (isinstance(part, spaces.Box) or (named and part.shape is not None)):
            dtype: Any = np.float64 if blurred and not named else np.float32
            part = spaces.Box(-np.inf, np.inf, (spaces.flatdim(part),), dtype)
        declared.append(_batch_of(name, part.dtype, part.shape))
        vectors.append(_flattened(graph, part, name))
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):  # each has one code
            codes = graph("Greater", vectors[-1], np.float64(0))
            checks.append(_at_least(graph, codes, len(action_layout(part).groups)))
    flat = graph("Concat", *vectors, axis=1)
    return declared, flat, [*checks, _all_finite(graph, flat, spaces.flatdim(space), np.float64)]


def to_onnx(policy: StoredPolicy, named_inputs: bool = False) -> bytes:
    """A model from `obs` to `action` and `valid`, with any `mask`, `value` and `state`."""
    net, graph = policy.network, Graph()
    observations, actions = policy.own_spaces
    inputs, flat, checks = _inputs(graph, observations, named_inputs, policy.weights.scaling)
    if policy.seat is not None:
        zeros = graph("Mul", graph.columns(flat, 0, 1), np.float64(0))  # one for each of the batch
        seat = graph("Add", zeros, np.eye(len(policy.agents) + 1)[policy.seat])
        flat = graph("Concat", flat, seat, axis=1)
    if net.module and net.module.pixel_scale:
        normalised = graph("Mul", flat, np.float64(net.module.pixel_scale))
    else:
        mean, scale, clip = policy.weights.scaling
        standardised = graph("Mul", graph("Sub", flat, mean), scale)
        normalised = graph("Min", graph("Max", standardised, -clip), clip)
    computed = Model(net)
    computed.bind(policy.weights.params, policy.weights.scaling)
    centres, values = computed.export(graph, graph("Cast", normalised, to=_kind(np.float32)))
    flags = action_layout(actions).flags
    logits, means = (
        graph.columns(centres, 0, flags),
        graph.columns(centres, flags, net.head.outputs),
    )
    if net.head.masked:
        inputs.append(_batch_of("mask", np.bool_, [flags]))
        logits = graph("Where", "mask", logits, np.float32(-np.inf))
        choices = _choice_bounds(actions)
        checks += (_at_least(graph, graph.columns("mask", *bounds), 1) for bounds in choices)
    results = _actions(graph, actions, logits, means)
    for name, value in values.items():
        output, scale = (
            (name, policy.weights.reward_scale) if name == VALUE else (f"value/{name}", 1)
        )
        graph("Div", value, np.float32(scale), named=output)
        results.append(_batch_of(output, np.float32, []))
    if net.state_size:
        inputs.append(_batch_of("state", np.float32, [net.state_size]))
        results.append(_batch_of("next_state", np.float32, [net.state_size]))
        checks.append(_all_finite(graph, "state", net.state_size, np.float32))
    graph("Identity", functools.reduce(functools.partial(graph, "And"), checks), named="valid")
    results.append(_batch_of("valid", np.bool_, []))
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", inputs, results, graph.constants),
        producer_name="yimpala",
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
