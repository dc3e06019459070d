"""The values that a plan's tensors hold, where they are views or parts of other tensors."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from engines.exporters.sketch import Sketch
from engines.ir.constants import Constant
from engines.ir.dtypes import ITEM_BYTES
from engines.ir.graph import Value
from engines.model.program import Plan, Tensor
from engines.ops.movement import Concat, Slice


class Memory:
    """What lies in each buffer of a plan. A view takes no task, so it is made where it is read."""

    def __init__(self, plan: Plan, constants: Sequence[Constant], add: Sketch) -> None:
        self._plan = plan
        self._add = add
        self._values: dict[int, Value] = {}
        self._pieces: dict[int, list[tuple[int, Value]]] = defaultdict(list)
        """By buffer: where each value starts, in elements."""
        for index, buffer in enumerate(plan.buffers):
            if buffer.constant is not None:
                constant = constants[buffer.constant]
                self._pieces[index].append((0, Value(buffer.name, constant.type, None, constant)))

    def write(self, index: int, value: Value) -> None:
        tensor = self._plan.tensors[index]
        self._values[index] = value
        self._pieces[tensor.buffer].append((_start(tensor), value))

    def read(self, index: int) -> Value:
        if index not in self._values:
            tensor, add = self._plan.tensors[index], self._add
            add.name, add.notes = tensor.name, {"engine": "local"}
            self.write(index, view := self._view(tensor))
            if view.producer and view.producer.name == tensor.name:
                view.name = tensor.name
        return self._values[index]

    def _view(self, tensor: Tensor) -> Value:
        add, pieces = self._add, self._pieces[tensor.buffer]
        if not tensor.type.planned:
            return pieces[0][1]
        start, size = _start(tensor), tensor.type.size
        whole = [value for first, value in pieces if (first, value.type.size) == (start, size)]
        if whole:
            alike = (value for value in whole if value.shape == tensor.shape)
            return next(alike, None) or add.reshape(whole[0], tensor.shape)
        if not size:
            return add.reshape(add.constant([], tensor.dtype), tensor.shape)
        parts, end = [], start + size
        while start < end:
            first, piece = max(
                (entry for entry in pieces if entry[0] <= start),
                key=lambda entry: (min(entry[0] + entry[1].type.size, end), -entry[1].type.size),
            )
            last = min(first + piece.type.size, end)
            if last <= start:
                raise add.refusal("It is read before it is written, so the model is damaged.")
            if (start, last) != (first, first + piece.type.size):
                bounds = (add.constant([bound - first]) for bound in (start, last))
                piece = add(Slice(), add.reshape(piece, (piece.type.size,)), *bounds)
            parts.append(piece)
            start = last
        return add.reshape(_joined(parts, add), tensor.shape)


def _start(tensor: Tensor) -> int:
    return tensor.offset and tensor.offset // ITEM_BYTES[tensor.dtype]


def _joined(parts: Sequence[Value], add: Sketch) -> Value:
    """Values that lie end to end, joined along their first axis that is longer than 1."""
    if len(parts) == 1:
        return parts[0]
    for axis in range(min(part.rank for part in parts)):
        rests = {(part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
        if len(rests) == 1 and prod(parts[0].shape[:axis]) == 1:
            return add(Concat(axis), *parts)
    return add(Concat(0), *(add.reshape(part, (part.type.size,)) for part in parts))
