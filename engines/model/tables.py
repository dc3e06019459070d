"""Ops and constants, to their records in a program and back."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from engines.ir.constants import BlobRange, Blobs, Constant, Literal, Recipe, in_dependency_order
from engines.ir.dtypes import pack, unpack
from engines.ir.op import Op
from engines.model.program import (
    ConstantRecord,
    InlineRecord,
    OpRecord,
    PlaceholderRecord,
    Program,
    RangeRecord,
    RecipeRecord,
)
from schemas.problems import InvalidModel


class Tables:
    """Gives each op and constant of a build one record, however many gears and tasks use it."""

    def __init__(self) -> None:
        self.ops: list[OpRecord] = []
        self.constants: list[ConstantRecord] = []
        self._op_index: dict[Op, int] = {}
        self._constant_index: dict[Constant, int] = {}

    def op(self, op: Op) -> int:
        index = self._op_index.get(op)
        if index is None:
            index = self._op_index[op] = len(self.ops)
            attrs = msgspec.to_builtins(op, builtin_types=(bytes,))
            self.ops.append(OpRecord(type(op).__name__, attrs))
        return index

    def constant(self, constant: Constant) -> int:
        known = self._constant_index
        if constant not in known:
            for part in in_dependency_order([constant], known) if constant.inputs else [constant]:
                known[part] = len(self.constants)
                self.constants.append(self._record(part))
        return known[constant]

    def _record(self, constant: Constant) -> ConstantRecord:
        dtype, shape, _ = constant.type
        if isinstance(constant, BlobRange):
            return RangeRecord(dtype, shape, constant.digest, constant.offset)
        if isinstance(constant, Literal):
            array = constant.array
            data = array.reshape(-1).tolist() if dtype == "string" else bytes(pack(array))
            return InlineRecord(dtype, shape, data)
        if isinstance(constant, Recipe):
            inputs = [self._constant_index[c] if c else None for c in constant.inputs]
            return RecipeRecord(dtype, shape, self.op(constant.op), inputs, constant.output)
        return PlaceholderRecord(dtype, shape)


def restore_tables(
    program: Program, blobs: Blobs, restore_op: Callable[[OpRecord], Op]
) -> tuple[list[Op], list[Constant]]:
    """The ops and constants of a verified program. No weight is evaluated yet."""
    constants: list[Constant] = []
    try:
        ops = [restore_op(record) for record in program.ops]
        for record in program.constants:
            constants.append(_restore_constant(record, blobs, ops, constants))
    except ValueError as error:
        raise InvalidModel.of("damaged_model", f"The model is damaged: {error}.") from error
    return ops, constants


def _restore_constant(
    record: ConstantRecord, blobs: Blobs, ops: Sequence[Op], earlier: Sequence[Constant]
) -> Constant:
    match record:
        case RangeRecord():
            return BlobRange(record.type, record.blob, record.offset, blobs(record.blob))
        case InlineRecord(data=bytes() as data):
            return Literal(unpack(data, record.dtype, record.shape))
        case InlineRecord():
            return Literal(np.array(record.data, dtype=object).reshape(record.shape))
        case RecipeRecord():
            inputs = [None if index is None else earlier[index] for index in record.inputs]
            return Recipe(record.type, ops[record.op], inputs, record.output)
    return Constant(record.type)
