"""A small builder of ONNX graphs, in which arrays stand for constants."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from marginfit.core.errors import InputError
from marginfit.core.types import Array

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise InputError(
        "Export needs the onnx package: install marginfit's onnx extra, or run pip install onnx."
    ) from error

DOUBLE, INT64, STRING = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64, onnx.TensorProto.STRING
# The name of a value in the graph, or a constant.
Operand: TypeAlias = str | float | Array | list[int]

_OPSETS = {"": 20, "ai.onnx.ml": 2}


class Graph:
    """Nodes in the order of their making. Internal names avoid the `reserved` ones."""

    def __init__(self, reserved: Sequence[str] = (), names: Iterator[str] | None = None) -> None:
        taken = set(reserved)
        self._names = names or (name for k in count() if (name := f"_{k}") not in taken)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def inner(self) -> "Graph":
        """The body of a loop, which may use this graph's values."""
        return Graph(names=self._names)

    def input(self, name: str | None, kind: int, shape: Sequence[Any], about: str = "") -> str:
        """Declare an input."""
        name = name or next(self._names)
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape, about))
        return name

    def output(
        self, name: str | None, value: str, kind: int, shape: Sequence[Any], about: str = ""
    ) -> None:
        """Declare an output, under a name that no input has."""
        name = name or next(self._names)
        while any(each.name == name for each in self._inputs):
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape, about))

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), next(self._names)))
        return self._constants[-1].name

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Apply an operator, and return the name of its first result."""
        results = [next(self._names) for _ in range(2 if operator == "StringSplit" else 1)]
        domain = "ai.onnx.ml" if operator == "LabelEncoder" else ""
        inputs = [self._name_of(operand) for operand in operands]
        self._nodes.append(helper.make_node(operator, inputs, results, domain=domain, **attributes))
        return results[0]

    def scale(self, operator: str, value: str, factor: float) -> str:
        """Multiply ("Mul") or divide ("Div") a matrix by a number, in full precision.

        ONNX Runtime's optimiser reads single numbers as float32: it drops a factor that rounds to
        one, and folds others, rounded, into a matrix product. It leaves computed operands alone.
        """
        if factor == 1:
            return value
        return self(operator, value, self("Expand", float(factor), self("Shape", value)))

    def finish(self, name: str) -> onnx.GraphProto:
        """The graph as ONNX holds it."""
        return helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)

    def model(self, name: str, metadata: dict[str, str], **about: str) -> onnx.ModelProto:
        """The whole model, in the oldest format that can hold it."""
        used = {node.domain for node in self._nodes}
        opsets = [helper.make_opsetid(*item) for item in _OPSETS.items() if item[0] in used]
        model = helper.make_model_gen_version(self.finish(name), opset_imports=opsets, **about)
        helper.set_model_props(model, metadata)
        return model
