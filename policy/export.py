"""A policy as an ONNX graph, from the environment's observation to its action."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from .backends import backend_for
from .backends.onnx_graph import IR_VERSION, OPSET, Graph, onnx
from .policy import StoredPolicy
from .spaces import Space, action_layout
from .stored_spaces import restore


def _kind(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _batch_of(name: str, dtype: Any, shape: Any) -> Any:
    return onnx.helper.make_tensor_value_info(name, _kind(dtype), ["batch", *shape])


def _action(graph: Graph, space: Space, outputs: str) -> None:
    """The likeliest action, by the same arithmetic as `spaces.to_commands` and `to_actions`."""
    layout = action_layout(space)
    if layout.stds:
        chosen = graph.columns(outputs, 0, layout.heads)
    else:
        bounds = itertools.pairwise([0, *itertools.accumulate(layout.groups.tolist())])
        choices = (graph("ArgMax", graph.columns(outputs, *ends), axis=1) for ends in bounds)
        chosen = graph("Concat", *choices, axis=1)
    stretched = graph("Mul", graph("Cast", chosen, to=_kind(np.float64)), layout.reach)
    action = graph(
        "Min", graph("Max", graph("Add", stretched, layout.centre), layout.low), layout.high
    )
    if np.dtype(space.dtype).kind != "f":
        action = graph("Round", action)
    shaped = graph("Reshape", action, [-1, *(space.shape or ())])
    graph("Cast", shaped, to=_kind(space.dtype), named="action")


def to_onnx(policy: StoredPolicy) -> bytes:
    """A model with the input `obs`, and the outputs `action` and, with a critic, `value`."""
    net, graph = policy.network, Graph()
    observations, actions = restore(policy.observation_space), restore(policy.action_space)
    if isinstance(observations, spaces.Box):
        obs = _batch_of("obs", observations.dtype, observations.shape)
    else:
        obs = _batch_of("obs", np.float32, [net.inputs])
    flat = graph("Reshape", graph("Cast", "obs", to=_kind(np.float32)), [-1, net.inputs])
    if net.module and net.module.pixel_scale:
        normalised = graph("Mul", flat, np.float32(net.module.pixel_scale))
    else:
        mean, scale, clip = policy.weights.scaling
        standardised = graph("Mul", graph("Sub", flat, mean), scale)
        normalised = graph("Min", graph("Max", standardised, -clip), clip)
    backend = backend_for(net)
    backend.bind(policy.weights.params, policy.weights.scaling)
    outputs = backend.export(graph, normalised)

    _action(graph, actions, outputs)
    results = [_batch_of("action", actions.dtype, actions.shape)]
    if net.critic != "none":
        scaled = graph("Gather", outputs, net.heads, axis=1)
        graph("Div", scaled, np.float32(policy.weights.reward_scale), named="value")
        results.append(_batch_of("value", np.float32, []))
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", [obs], results, graph.constants),
        producer_name="yimpala",
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
