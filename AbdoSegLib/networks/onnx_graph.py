"""ONNX expressions, and their serialization to a graph or to the body of a `Scan`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper


@dataclass(frozen=True, eq=False)
class Node:
    """An operator call. The `body` of a `Scan` is inputs, outputs and substitutions."""

    operator: str
    inputs: tuple["Value", ...]
    attributes: dict[str, Any]
    output_count: int = 1
    body: tuple[list["Value"], list["Value"], dict["Value", "Value"]] | None = None


@dataclass(frozen=True)
class Value:
    """Output `index` of a node, or the input or initializer that has the name `source`.

    A `Scan` slices a value that `is_volume`, and recomputes any other in its body.
    """

    source: Node | str
    index: int = 0
    is_volume: bool = False


type Operand = Value | ArrayLike


def apply(operator: str, *operands: Operand, **attributes: Any) -> Value:
    return Value(Node(operator, tuple(map(_to_value, operands)), attributes))


def split(value: Value, part_count: int, axis: int) -> list[Value]:
    if part_count == 1:
        return [value]
    node = Node("Split", (value,), {"axis": axis, "num_outputs": part_count}, part_count)
    return [Value(node, index) for index in range(part_count)]


def create_placeholder() -> Value:
    """An input of a `Scan` body."""
    return apply("Placeholder")


def _to_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    array = np.asarray(operand)
    array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
    return apply("Constant", value=numpy_helper.from_array(array))


@dataclass
class GraphWriter:
    """Writes each node once. `substitutions` replace values wherever they occur."""

    substitutions: Mapping[Value, Value] = field(default_factory=dict)
    counter: Iterator[int] = field(default_factory=count)
    nodes: list[NodeProto] = field(default_factory=list)
    output_names: dict[Node, list[str]] = field(default_factory=dict)

    def write_graph(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> GraphProto:
        input_infos, output_infos = (
            [
                helper.make_tensor_value_info(self._write_value(value), TensorProto.FLOAT, None)
                for value in values
            ]
            for values in (inputs, outputs)
        )
        return helper.make_graph(self.nodes, f"g{next(self.counter)}", input_infos, output_infos)

    def _write_value(self, value: Value) -> str:
        value = self.substitutions.get(value, value)
        if isinstance(value.source, str):
            return value.source
        if value.source not in self.output_names:
            self._write_node(value.source)
        return self.output_names[value.source][value.index]

    def _write_node(self, node: Node) -> None:
        inputs = [self._write_value(value) for value in node.inputs]
        outputs = [f"v{next(self.counter)}" for _ in range(node.output_count)]
        self.output_names[node] = outputs
        attributes = node.attributes
        if node.body:
            body_inputs, body_outputs, substitutions = node.body
            writer = GraphWriter(substitutions, self.counter)
            attributes = attributes | {"body": writer.write_graph(body_inputs, body_outputs)}
        if node.operator != "Placeholder":
            self.nodes.append(helper.make_node(node.operator, inputs, outputs, **attributes))
