"""Types and constant values of a node's outputs, worked out as the node is made."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np

from engines.ir.constants import MAX_TOUCHED_BYTES, SMALL_BYTES, Constant, Literal, Recipe
from engines.ir.dtypes import NUMPY_TYPES, Array
from engines.ir.graph import Node, Partial, Value, may_decide_shapes
from engines.ir.op import Op, run_kernel
from engines.ir.partial import partial_results
from engines.ir.types import (
    RUN_TIME,
    UNKNOWN,
    UNKNOWN_RANK,
    Shape,
    ShapeError,
    TensorType,
    Undecidable,
    guarded,
    shared_type,
)
from schemas.limits import Limits

KERNEL_ERRORS = (ShapeError, ValueError, IndexError, TypeError, ArithmeticError)
"""How rules and numpy kernels report inputs that make no sense."""

_MAX_FOLDED_WORK = 1 << 28

_Results = Sequence[tuple[TensorType, Constant | None, Partial | None]]


def infer_types(op: Op, inputs: Sequence[Value | None], count: int) -> list[TensorType]:
    """The types of an op's first `count` outputs. Raises ShapeError."""
    try:
        dtypes = op.infer_dtype(*inputs)
        shapes = _infer_shapes(op, inputs)
    except ShapeError:
        raise
    except KERNEL_ERRORS as error:
        raise ShapeError(f"its attributes or input shapes make no sense ({error})") from error
    each_dtype = [dtypes] * count if isinstance(dtypes, str) else dtypes
    each_shape = shapes if isinstance(shapes, list) else [shapes] * count
    given = min(len(each_dtype), len(each_shape))
    if given < count:
        raise ShapeError(f"it gives {given} outputs here, not {count}")
    return [shared_type(each_dtype[index], _stored(each_shape[index])) for index in range(count)]


def _infer_shapes(op: Op, inputs: Sequence[Value | None]) -> Shape | list[Shape]:
    unranked = any(value is not None and value.shape == UNKNOWN_RANK for value in inputs)
    rule = op.infer_unranked if unranked else op.infer_shape
    try:
        return rule(*[v if v is None or v.type.static else _guarded(v) for v in inputs])
    except Undecidable:
        return UNKNOWN_RANK


def _guarded(value: Value) -> Value:
    return Value(value.name, value.type._replace(shape=guarded(value.shape)))


def _stored(shape: Shape) -> Shape:
    if shape is UNKNOWN_RANK:
        return shape
    if any(dim is not UNKNOWN and not 0 <= dim < 2**63 for dim in shape):
        raise ShapeError(f"the result would have the impossible shape {list(shape)}")
    return tuple(RUN_TIME if dim is UNKNOWN else int(dim) for dim in shape)


class Inference:
    """One for each compile. It remembers its answers, because models repeat their layers."""

    def __init__(self, limits: Limits) -> None:
        self._max_rank = limits.max_rank
        self._foldable_bytes: int = limits.max_folded_bytes
        self._literals: dict[Hashable, Literal] = {}
        self._answers: dict[Hashable, _Results] = {}

    def literal(self, array: Array) -> Literal:
        """Small constants with the same bits are one object."""
        if array.nbytes > SMALL_BYTES or array.dtype == object:
            return Literal(array)
        key = (array.dtype, array.shape, array.tobytes())
        found = self._literals.get(key)
        if found is None:
            found = self._literals[key] = Literal(array)
        return found

    def constant(self, name: str, array: Array) -> Value:
        literal = self.literal(array)
        return Value(name, literal.type, None, literal)

    def add_outputs(self, node: Node, names: Sequence[str]) -> None:
        """Give a node its outputs. Raises ShapeError."""
        op, inputs = node.op, node.inputs
        folds = may_fold = op.foldable and not op.random and node.hints.engine is None
        for index, value in enumerate(inputs if folds else ()):
            if value and not value.constant:
                folds = index in op.type_only_inputs and value.type.planned
                if not folds:
                    break
        seen: list[Hashable]
        if folds:
            seen = [value and (value.constant or value.type) for value in inputs]
        else:
            seen = [
                v and (v.constant if v.constant and v.known else v.partial or v.type)
                for v in inputs
            ]
        key = (op, folds, may_fold, len(names), *seen)
        results = self._answers.get(key)
        if results is None:
            results = self._answer(op, inputs, len(names), folds)
            if may_fold and not folds:
                results = self._in_part(op, inputs, [type for type, _, _ in results]) or results
            self._answers[key] = results
        node.outputs = []
        for type, constant, partial in results:
            node.outputs.append(Value(names[len(node.outputs)], type, node, constant, partial))

    def _answer(self, op: Op, inputs: Sequence[Value | None], count: int, folds: bool) -> _Results:
        types = infer_types(op, inputs, count)
        for type in types:
            if len(type.shape) > self._max_rank:
                raise ShapeError(f"the result's rank is over the limit of {self._max_rank}")
        constants = self._fold(op, inputs, types) if folds else None
        if constants is None:
            return [(type, None, None) for type in types]
        return [(constant.type, constant, None) for constant in constants]

    def _in_part(
        self, op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType]
    ) -> _Results:
        try:
            partials = partial_results(op, inputs, types) or []
        except KERNEL_ERRORS:
            return []  # The run reports it, if it comes this way.
        if any(None in partial.entries for partial in partials):
            return [(p.type, None, p if set(p.entries) != {None} else None) for p in partials]
        return [
            (type, self.literal(np.array(entries, type.dtype).reshape(type.shape)), None)
            for type, entries in partials
        ]

    def _fold(
        self, op: Op, inputs: Sequence[Value | None], types: Sequence[TensorType]
    ) -> Sequence[Constant] | None:
        planned = all(type.planned for type in types)
        if not planned and not op.sized_by_values:
            return None
        sources = [value.constant if value else None for value in inputs]
        for index in op.type_only_inputs:
            if value := inputs[index]:
                sources[index] = _stand_in(value.type)
        read = [c for i, c in enumerate(sources) if c and i not in op.type_only_inputs]
        made = [type.nbytes for type in types if planned]
        touched = [constant.touched_bytes for constant in read] + made
        small = max(touched) <= SMALL_BYTES
        decisive = planned and max(made) <= SMALL_BYTES and all(map(may_decide_shapes, types))
        affordable = sum(touched) <= min(self._foldable_bytes, MAX_TOUCHED_BYTES)
        if (small or decisive) and affordable and all(constant.has_values for constant in read):
            self._foldable_bytes -= sum(touched)
            # Small tensors may yet come with a vast window or padding.
            with suppress(MemoryError):
                if not planned or op.type_only_inputs or _is_quick(op, sources, types):
                    return self._evaluate(op, sources, types)
        if not planned or op.type_only_inputs:
            return None
        return [Recipe(type, op, sources, index) for index, type in enumerate(types)]

    def _evaluate(
        self, op: Op, sources: Sequence[Constant | None], types: Sequence[TensorType]
    ) -> list[Literal]:
        try:
            arrays = [source.evaluate() if source else None for source in sources]
            with np.errstate(all="ignore"):
                results = run_kernel(op, arrays, [type.dtype for type in types])
        except KERNEL_ERRORS as error:
            raise ShapeError(f"it fails on its constant inputs ({error})") from error
        return [self.literal(result) for result in results]


def _is_quick(op: Op, sources: Sequence[Constant | None], types: Sequence[TensorType]) -> bool:
    return op.work([c.type if c else None for c in sources], types) <= _MAX_FOLDED_WORK


def _stand_in(type: TensorType) -> Constant:
    """Values of this type that take no memory, for an op that will not read them."""
    try:
        return Literal(np.broadcast_to(np.zeros((), NUMPY_TYPES[type.dtype]), type.shape))
    except ValueError as error:
        raise ShapeError(f"{type} is too large") from error
