"""Sequences whose tensors the compile can name, as exporters write a split or a stack."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from engines.ir.graph import Value
from engines.ir.inference import Inference
from engines.ir.op import Op
from engines.ir.types import RUN_TIME, UNKNOWN_RANK, ShapeError, normalize_axis
from engines.ops.movement import Concat, Split
from engines.ops.views import Identity, Squeeze, Unsqueeze

_MAX_LENGTH = 1024

Emit = Callable[[Op, Sequence[Value], int], list[Value]]
"""Adds a node with this many outputs."""


class KnownSequences:
    """Reads of a known sequence go to its tensors, which leaves the host's nodes as dead code."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._tensors: dict[Value | None, list[Value]] = {}

    def read(
        self, op: str, attrs: Mapping[str, Any], inputs: Sequence[Value | None], emit: Emit
    ) -> list[Value] | None:
        """The result of a node that takes a known sequence and gives a tensor."""
        tensors = self._tensors.get(inputs[0]) if inputs else None
        if tensors is None:
            return None
        if op == "SequenceLength":
            return emit(Identity(), [self._integers(len(tensors))], 1)
        if op == "SequenceAt" and (at := _position(inputs[1], tensors, 0)) is not None:
            return emit(Identity(), [tensors[at]], 1)
        if op == "ConcatFromSequence" and tensors:
            if attrs.get("new_axis"):
                axes = self._integers([attrs["axis"]])
                tensors = [emit(Unsqueeze(), [tensor, axes], 1)[0] for tensor in tensors]
            return emit(Concat(axis=attrs["axis"]), tensors, 1)
        return None

    def note(
        self,
        result: Value,
        op: str,
        attrs: Mapping[str, Any],
        inputs: Sequence[Value | None],
        emit: Emit,
    ) -> None:
        """Remember the tensors of a node's result, if it is a sequence and they can be told."""
        first, second, third = [*inputs, None, None, None][:3]
        held, tensors = self._tensors.get(first), None
        if op in ("SequenceEmpty", "SequenceConstruct"):
            tensors = [value for value in inputs if value]
        elif op == "SplitToSequence" and first:
            tensors = self._split(first, second, attrs, emit)
        elif op == "SequenceInsert" and held is not None and second:
            if (at := _position(third, held, 1)) is not None:
                tensors = [*held[:at], second, *held[at:]]
        elif op == "SequenceErase" and held and (at := _position(second, held, 0)) is not None:
            tensors = held[:at] + held[at + 1 :]
        if tensors is not None and len(tensors) <= _MAX_LENGTH:
            self._tensors[result] = tensors

    def _split(
        self, data: Value, split: Value | None, attrs: Mapping[str, Any], emit: Emit
    ) -> list[Value] | None:
        if data.shape == UNKNOWN_RANK or (split and not split.known):
            return None
        axis = normalize_axis(attrs.get("axis") or 0, data.rank)
        if split and split.rank:
            lengths = list(split.ints())
        else:
            size, each = data.shape[axis], split.ints()[0] if split else 1
            if each < 1:
                raise ShapeError(f"split must be positive, but is {each}")
            if size == RUN_TIME or size > each * _MAX_LENGTH:
                return None
            lengths = [min(each, size - start) for start in range(0, size, each)]
        if not 0 < len(lengths) <= _MAX_LENGTH:
            return None
        op = Split(axis=axis, output_count=len(lengths))
        parts = emit(op, [data, self._integers(lengths)], len(lengths))
        if split or attrs.get("keepdims") != 0:
            return parts
        return [emit(Squeeze(), [part, self._integers([axis])], 1)[0] for part in parts]

    def _integers(self, numbers: int | list[int]) -> Value:
        return self._inference.constant("sequence:constant", np.array(numbers, np.int64))


def _position(position: Value | None, tensors: Sequence[Value], spare: int) -> int | None:
    """By default the last one. An insertion has one `spare` position, past the end."""
    last = len(tensors) - 1 + spare
    if position is None:
        return last
    if not position.known or position.type.size != 1:
        return None
    (index,) = position.ints()
    if not -len(tensors) <= index <= last:
        raise ShapeError(f"position {index} is outside a sequence of {len(tensors)} tensors")
    return index + len(tensors) if index < 0 else index
