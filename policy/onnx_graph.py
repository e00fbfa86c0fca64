"""A policy as an ONNX graph, from the environment's observation to its action."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from .extras import need
from .network import LINEAR, TANH
from .policy import StoredPolicy
from .spaces import Space, action_layout
from .stored_spaces import restore

onnx = need("onnx", "Export")
# Old enough for most runtimes.
_OPSET, _IR_VERSION = 18, 8


class _Graph:
    """Collects nodes. An input is the name of a value, or an array to be stored as a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (f"step{n}" for n in itertools.count())

    def __call__(self, operator: str, *inputs: Any, named: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        named = named or next(self._names)
        self.nodes.append(onnx.helper.make_node(operator, names, [named], **attributes))
        return named

    def columns(self, value: str, start: int, stop: int) -> str:
        return self("Slice", value, [start], [stop], [1])

    def _constant(self, value: Any) -> str:
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), next(self._names)))
        return str(self.constants[-1].name)


def _kind(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _batch_of(name: str, dtype: Any, shape: Any) -> Any:
    return onnx.helper.make_tensor_value_info(name, _kind(dtype), ["batch", *shape])


def _mlp(graph: _Graph, policy: StoredPolicy, inputs: str) -> str:
    params, units, outputs = policy.weights.params, {0: inputs}, []
    for source, width, target, count, offset, activation in policy.network.layers().tolist():
        biases = offset + count * width
        matrix, bias = params[offset:biases].reshape(count, width), params[biases : biases + count]
        layer = graph("Gemm", units[source], matrix, bias, transB=1)
        if activation == LINEAR:
            outputs.append(layer)
        else:
            units[target] = graph("Tanh" if activation == TANH else "Relu", layer)
    return graph("Concat", *outputs, axis=1)


def _module(graph: _Graph, policy: StoredPolicy, inputs: str) -> str:
    """PyTorch's own export of each tower, spliced in."""
    need("onnxscript", "Export")
    assert policy.network.module
    shape, model, outputs = policy.network.module.shape, policy.network.in_torch(), []
    model.bind(policy.weights.params, policy.weights.scaling)
    for number, tower in enumerate(model.to_onnx(_OPSET)):
        part = onnx.compose.add_prefix_graph(tower.graph, f"tower{number}/")
        graph("Reshape", inputs, [-1, *shape], named=part.input[0].name)
        graph.nodes += part.node
        graph.constants += part.initializer
        outputs.append(part.output[0].name)
    return graph("Concat", *outputs, axis=1)


def _action(graph: _Graph, space: Space, outputs: str) -> None:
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
    net, graph = policy.network, _Graph()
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
    outputs = (_module if net.module else _mlp)(graph, policy, normalised)

    _action(graph, actions, outputs)
    results = [_batch_of("action", actions.dtype, actions.shape)]
    if net.critic != "none":
        scaled = graph("Gather", outputs, net.heads, axis=1)
        graph("Div", scaled, np.float32(policy.weights.reward_scale), named="value")
        results.append(_batch_of("value", np.float32, []))
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", [obs], results, graph.constants),
        producer_name="yimpala",
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
