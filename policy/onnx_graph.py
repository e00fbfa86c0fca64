"""Builds an ONNX graph, node by node."""

import itertools
from typing import Any

import numpy as np

from ..core.imports import need

# Old enough for most runtimes.
OPSET, IR_VERSION = 18, 8


def _remove_notes(message: Any) -> None:
    """Remove PyTorch's notes from a model: its stack traces show the paths of the user's code."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:  # down to the graphs inside an If or a Loop
            for inner in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(inner)


class Graph:
    """Collects nodes. An input is the name of a value, or an array to be stored as a constant."""

    def __init__(self) -> None:
        self.onnx = need("onnx", "Export")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._names = (f"step{n}" for n in itertools.count())

    def __call__(self, operator: str, *inputs: Any, named: str = "", **attributes: Any) -> str:
        """Add a node. Returns the name of its output, which is `named` if that is given."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        named = named or next(self._names)
        self.nodes.append(self.onnx.helper.make_node(operator, names, [named], **attributes))
        return named

    def columns(self, value: str, start: int, stop: int) -> str:
        """Add a node that takes some columns of a value."""
        return self("Slice", value, [start], [stop], [1])

    def splice(self, model: Any, inputs: str, shape: tuple[int, ...]) -> str:
        """Add another model's nodes, fed with `inputs` in this shape. Returns its output."""
        _remove_notes(model)
        part = self.onnx.compose.add_prefix_graph(model.graph, f"{next(self._names)}/")
        self("Reshape", inputs, [-1, *shape], named=part.input[0].name)
        self.nodes += part.node
        self.constants += part.initializer
        return str(part.output[0].name)

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name
