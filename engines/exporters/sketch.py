"""A graph that grows by one typed node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from engines.ir.dtypes import NUMPY_TYPES
from engines.ir.graph import Graph, Hints, Node, Value
from engines.ir.inference import Inference
from engines.ir.op import Op
from engines.ir.types import Shape, TensorType
from engines.ops.casts import Cast
from engines.ops.views import Reshape
from schemas.problems import Refusal

Inputs = Sequence[Value | None]
Notes = Mapping[str, str]
"""What the build decided for a node. It becomes the node's metadata."""

_UNFOLDED = Hints(engine="")
"""A pin keeps inference from evaluating what the build has chosen to compute."""


class NotExportable(Refusal):
    title = "The model cannot be written in that form"


def present(inputs: Inputs) -> list[Value]:
    return [value for value in inputs if value]


class Sketch:
    """New nodes take the current `name` and `notes`."""

    def __init__(
        self, name: str, inference: Inference, noted: dict[Node, Notes], opset: int | None
    ) -> None:
        self.graph = Graph(name)
        self.name = name
        self.notes: Notes = {}
        self._inference = inference
        self._noted = noted
        self._opset = opset
        self._casts: dict[tuple[Value, str], Value] = {}

    def inner(self, name: str) -> "Sketch":
        """For a subgraph, which may use this graph's values as they are."""
        body = Sketch(name, self._inference, self._noted, self._opset)
        body.name, body.notes = self.name, self.notes
        return body

    def may_use(self, opset: int) -> bool:
        return self._opset is None or opset <= self._opset

    def __call__(self, op: Op, *inputs: Value | None) -> Value:
        return self.add(op, inputs, 1)[0]

    def add(self, op: Op, inputs: Inputs, count: int) -> list[Value]:
        node = self._node(op, inputs)
        self._inference.add_outputs(node, [f"{self.name}:{op.op_name}"] * count)
        return node.outputs[:]

    def add_typed(
        self,
        op: Op,
        inputs: Inputs,
        types: Sequence[TensorType],
        bodies: Sequence[Graph] = (),
    ) -> list[Value]:
        node = self._node(op, inputs)
        node.outputs = [Value(f"{self.name}:{op.op_name}", type, node) for type in types]
        node.bodies = bodies
        return node.outputs[:]

    def constant(self, values: Any, dtype: str = "int64") -> Value:
        return self._inference.constant("constant", np.array(values, NUMPY_TYPES[dtype]))

    def cast(self, value: Value, dtype: str) -> Value:
        if value.dtype == dtype:
            return value
        if (value, dtype) not in self._casts:
            self._casts[value, dtype] = cast = self(Cast(dtype), value)
            cast.name = f"{value.name}:{dtype}"
        return self._casts[value, dtype]

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        return self(Reshape(allowzero=int(0 in shape)), value, self.constant(shape))

    def refusal(self, message: str) -> Refusal:
        return NotExportable.of("not_exportable", message, self.name)

    def _node(self, op: Op, inputs: Inputs) -> Node:
        node = Node(self.name, op, list(inputs), hints=_UNFOLDED)
        self.graph.nodes.append(node)
        self._noted[node] = self.notes
        return node
