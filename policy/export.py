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
from .network import EPISODE_LEFT, VALUE
from .onnx_graph import IR_VERSION, OPSET, Graph
from .parts.base import MEAN, SCALE
from .spaces import Space, action_layout, is_nested, leaves_of, may_be_large
from .spaces.actions import action_leaves
from .spaces.digits import InDigits, digits_of, sizes_of_choices
from .stored import StoredPolicy
from .weights import ValueUnits

onnx = need("onnx", "Export")


def _onnx_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _declare(name: str, dtype: Any, shape: Any) -> Any:
    """Declare an input or an output of the graph, with a batch axis before this shape."""
    return onnx.helper.make_tensor_value_info(name, _onnx_type(dtype), ["batch", *shape])


def _choice_bounds(space: Space) -> list[tuple[int, int]]:
    """Where each choice's logits, and its entries of a mask, start and stop."""
    stops = action_layout(space).groups.cumsum().tolist()
    return list(itertools.pairwise([0, *stops]))


def _actions(graph: Graph, space: Space, logits: str, means: str) -> list[Any]:
    """Add the likeliest action, as `to_commands` computes it. Returns an output for each leaf."""
    layout, ends, declared = action_layout(space), _choice_bounds(space), []
    for leaf in action_leaves(space):
        if leaf.is_box:
            chosen = graph.columns(means, leaf.indices.start, leaf.indices.stop)
        else:
            each = (graph.columns(logits, *bounds) for bounds in ends[leaf.indices])
            chosen = graph("Concat", *(graph("ArgMax", one, axis=1) for one in each), axis=1)
        centre, reach, low, high = (numbers[leaf.columns] for numbers in layout[2:])
        stretched = graph("Mul", graph("Cast", chosen, to=_onnx_type(np.float64)), reach)
        action = graph("Min", graph("Max", graph("Add", stretched, centre), low), high)
        own, name = leaf.space, f"action/{leaf.key}" if is_nested(space) else "action"
        if np.dtype(own.dtype).kind != "f":
            action = graph("Round", action)
        shaped = graph("Reshape", action, [-1, *(own.shape or ())])
        graph("Cast", shaped, to=_onnx_type(own.dtype), named=name)
        declared.append(_declare(name, own.dtype, own.shape))
    return declared


def _flattened(graph: Graph, space: Space, name: str) -> str:
    """Add nodes that flatten an input of this space to float64, with choices as one-hot."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        layout = action_layout(space)
        owner = np.repeat(np.arange(len(layout.groups)), layout.groups)
        codes = np.concatenate(list(map(np.arange, layout.groups))) + layout.low[owner].astype(int)
        whole = graph(
            "Reshape", graph("Cast", name, to=_onnx_type(np.int64)), [-1, len(layout.groups)]
        )
        name = graph("Equal", graph("Gather", whole, owner, axis=1), codes)
    return graph(
        "Reshape", graph("Cast", name, to=_onnx_type(np.float64)), [-1, spaces.flatdim(space)]
    )


def _in_digits(graph: Graph, space: Space, one_hot: str) -> str:
    """Add nodes that turn Gymnasium's flattened observation into the network's, with any digits."""
    columns, start = [], 0
    for _, leaf in leaves_of(space):
        is_coded = isinstance(leaf, InDigits)
        for size in sizes_of_choices(leaf) if is_coded else [spaces.flatdim(leaf)]:
            columns.append(graph.columns(one_hot, start, start + size))
            start, (base, digits) = start + size, digits_of(size)
            if is_coded and digits > 1:
                value = graph("ArgMax", columns.pop(), axis=1)
                places = np.repeat(base ** np.arange(digits), base)
                own = graph("Mod", graph("Div", value, places), np.int64(base))
                code = graph("Equal", own, np.tile(np.arange(base), digits))
                code, value = (graph("Cast", x, to=_onnx_type(np.float64)) for x in (code, value))
                columns += code, graph("Div", value, np.float64(size))
    return graph("Concat", *columns, axis=1)


def _input_name(name: str) -> str:
    """The name of a leaf's input. It gets a prefix if the graph has another use for it."""
    taken = re.fullmatch(r"|(action|value)(/.*)?|valid|mask|state|next_state|step\d+(/.*)?", name)
    return f"obs/{name}" if taken else name


def _at_least(graph: Graph, conditions: str, least: int) -> str:
    """Add nodes that say, for each row, whether at least `least` of its conditions hold."""
    counts = graph("ReduceSum", graph("Cast", conditions, to=_onnx_type(np.int64)), [1], keepdims=0)
    return graph("GreaterOrEqual", counts, np.int64(least))


def _all_finite(graph: Graph, rows: str, width: int, dtype: Any) -> str:
    """Add nodes that say, for each row, whether it is free of NaN and infinity."""
    return _at_least(graph, graph("Less", graph("Abs", rows), dtype(np.inf)), width)


def _inputs(
    graph: Graph, space: Space, named: bool, scaling: Doubles
) -> tuple[list[Any], str, list[str]]:
    """Add the observation. Returns its inputs, the flat vector, and the checks for `valid`."""
    if named and not isinstance(space, spaces.Dict):
        raise InputError(f"Named inputs are for Dict observations, but these are {space}.")
    # Where a value lies this many standard deviations from zero, float32 would blur it.
    needs_float64 = may_be_large(space) and (abs(scaling[MEAN]) * scaling[SCALE] > 1e4).any()
    leaves = [(_input_name(leaf.key), leaf.space) for leaf in leaves_of(space)]
    declared, vectors, checks = [], [], []
    for name, leaf in leaves if named else [("obs", space)]:
        if not (isinstance(leaf, spaces.Box) or (named and leaf.shape is not None)):
            dtype: Any = np.float64 if needs_float64 and not named else np.float32
            leaf = spaces.Box(-np.inf, np.inf, (spaces.flatdim(leaf),), dtype)
        declared.append(_declare(name, leaf.dtype, leaf.shape))
        vectors.append(_flattened(graph, leaf, name))
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):  # each has one code
            codes = graph("Greater", vectors[-1], np.float64(0))
            checks.append(_at_least(graph, codes, len(action_layout(leaf).groups)))
    flat = graph("Concat", *vectors, axis=1)
    checks.append(_all_finite(graph, flat, spaces.flatdim(space), np.float64))
    has_digits = any(isinstance(leaf, InDigits) for _, leaf in leaves)
    return declared, _in_digits(graph, space, flat) if has_digits else flat, checks


def to_onnx(policy: StoredPolicy, named_inputs: bool = False) -> bytes:
    """Export a model from `obs` to `action` and `valid`, with any `mask`, `value` and `state`."""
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
    centres, values = computed.export(graph, graph("Cast", normalised, to=_onnx_type(np.float32)))
    flags = action_layout(actions).flags
    logits = graph.columns(centres, 0, flags)
    means = graph.columns(centres, flags, net.head.outputs)
    if net.head.masked:
        inputs.append(_declare("mask", np.bool_, [flags]))
        logits = graph("Where", "mask", logits, np.float32(-np.inf))
        choices = _choice_bounds(actions)
        checks += (_at_least(graph, graph.columns("mask", *bounds), 1) for bounds in choices)
    results = _actions(graph, actions, logits, means)
    left = values.pop(EPISODE_LEFT, "")
    for name, value in values.items():
        output = name if name == VALUE else f"value/{name}"
        units = policy.weights.units_of(policy.seat) if name == VALUE else ValueUnits(1)
        value = graph("Mul", value, np.float32(units.scale))
        if units.per_episode:
            value = graph("Add", value, graph("Mul", left, np.float32(units.per_episode)))
        graph("Add", value, np.float32(units.offset), named=output)
        results.append(_declare(output, np.float32, []))
    if net.state_size:
        inputs.append(_declare("state", np.float32, [net.state_size]))
        results.append(_declare("next_state", np.float32, [net.state_size]))
        checks.append(_all_finite(graph, "state", net.state_size, np.float32))
    graph("Identity", functools.reduce(functools.partial(graph, "And"), checks), named="valid")
    results.append(_declare("valid", np.bool_, []))
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", inputs, results, graph.constants),
        producer_name="yimpala",
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
