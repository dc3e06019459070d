"""Works out a model's weights, in the form in which its kernels read them fastest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from math import prod
from typing import NamedTuple

import numpy as np

from engines.ir.constants import BlobRange, Constant, Recipe, evaluate
from engines.ir.copies import copy_as, copy_by_block
from engines.ir.dtypes import HALF_TYPES, ITEM_BYTES, NUMPY_TYPES, Array
from engines.ir.graph import Value
from engines.ir.inference import KERNEL_ERRORS
from engines.ir.op import Op, widens
from engines.ir.types import Shape
from engines.model.program import ALIGNMENT, Plan, Task
from engines.ops.indexing import Gather
from engines.ops.movement import Concat
from engines.ops.narrowing import SaturatingCast
from engines.simulator.memory import aligned_bytes, fault_in
from schemas.problems import InvalidModel, RunFailed

_CROWDED_PITCH = 256
"""Rows that lie a multiple of this many elements apart compete for a few sets of the cache."""
_ROW_PADDING = 16


class Weight(NamedTuple):
    constant: int
    wide: bool = False
    """It is held as float32, for kernels that would widen it on every run."""


def weights_of(plan: Plan, ops: Sequence[Op]) -> Iterator[Weight]:
    for each in plan.with_bodies():
        for task in each.tasks:
            yield from filter(None, weights_read(each, task, ops))
        for index in each.outputs:
            if (constant := each.buffers[each.tensors[index].buffer].constant) is not None:
                yield Weight(constant)


def weights_read(plan: Plan, task: Task, ops: Sequence[Op]) -> Iterator[Weight | None]:
    for register, index in enumerate(task.reads):
        tensor = plan.tensors[index]
        constant = plan.buffers[tensor.buffer].constant
        readers = (ops[step.op] for step in task.steps if register in step.inputs)
        wide = tensor.dtype in HALF_TYPES and not task.bodies and all(map(widens, readers))
        yield None if constant is None else Weight(constant, wide)


def tables_of(plans: Iterable[Plan], ops: Sequence[Op]) -> set[int]:
    """The constants that kernels only gather from, so that a run touches little of them."""
    gathered, other = set[int | None](), set[int | None]()
    for plan in plans:
        for task in plan.tasks:
            constants = [plan.buffers[plan.tensors[index].buffer].constant for index in task.reads]
            for step in task.steps:
                for register in step.inputs:
                    if register is not None and register < len(constants):
                        uses = gathered if isinstance(ops[step.op], Gather) else other
                        uses.add(constants[register])
    return {index for index in gathered - other if index is not None}


def evaluate_weights(constants: Sequence[Constant]) -> list[Array]:
    _require_values(constants)
    try:
        arrays = evaluate(constants)
    except (*KERNEL_ERRORS, MemoryError) as error:
        raise InvalidModel.of("bad_constant", f"A weight cannot be worked out: {error}.") from error
    if any(array.shape != c.type.shape for array, c in zip(arrays, constants, strict=True)):
        raise InvalidModel.of("bad_constant", "A weight does not have its declared shape.")
    return arrays


def load_weights(wanted: Mapping[Weight, Constant], tables: set[int]) -> dict[Weight, Array]:
    """Evaluate into one block: it gets huge pages, which fault in several times as fast."""
    _require_values(wanted.values())
    rooms = {
        weight: _Room.of(constant, weight.wide)
        for weight, constant in wanted.items()
        if weight.wide or not _usable_as_it_lies(constant, weight.constant in tables)
    }
    starts = [0, *accumulate(-(-room.nbytes // ALIGNMENT) * ALIGNMENT for room in rooms.values())]
    block, start_of = aligned_bytes(starts[-1]), dict(zip(rooms, starts, strict=False))
    fault_in(block)
    arrays = {}
    for weight, constant in wanted.items():
        if weight in rooms:
            array = rooms[weight].at(block[start_of[weight] :])
            with np.errstate(all="ignore"):
                _fill(array, constant)
        else:
            array = evaluate_weights([constant])[0].view()
        array.flags.writeable = False
        arrays[weight] = array
    return arrays


class _Room(NamedTuple):
    """The memory that a weight is copied to."""

    dtype: str
    shape: Shape
    padding: int
    """After each row of a matrix. It makes BLAS up to a third faster."""

    @classmethod
    def of(cls, constant: Constant, wide: bool) -> "_Room":
        dtype, shape = "float32" if wide else constant.type.dtype, constant.type.shape
        crowded = dtype == "float32" and len(shape) == 2 and shape[1] % _CROWDED_PITCH == 0
        return cls(dtype, shape, _ROW_PADDING if crowded else 0)

    @property
    def padded_shape(self) -> Shape:
        return (self.shape[0], self.shape[1] + self.padding) if self.padding else self.shape

    @property
    def nbytes(self) -> int:
        return prod(self.padded_shape) * ITEM_BYTES[self.dtype]

    def at(self, memory: Array) -> Array:
        array = memory[: self.nbytes].view(NUMPY_TYPES[self.dtype]).reshape(self.padded_shape)
        return array[:, : self.shape[1]] if self.padding else array


def _fill(room: Array, constant: Constant) -> None:
    """Most recipes join weights or narrow them, which is done on the way into the room."""
    write: Callable[[Array, Array], None] = copy_as
    match constant:
        case Recipe(op=SaturatingCast(to=to) as cast, inputs=[Constant() as source]):
            if (source.type, to) == (constant.type._replace(dtype="float32"), constant.type.dtype):
                constant, write = source, partial(copy_by_block, convert=cast.write)
    for place, part in _parts(room, constant):
        write(place, evaluate_weights([part])[0])


def _parts(room: Array, constant: Constant) -> Iterable[tuple[Array, Constant]]:
    """A model file may be wrong about a recipe's type. Evaluating it whole then finds that out."""
    if isinstance(constant, Recipe) and isinstance(join := constant.op, Concat):
        parts = [c for c in constant.inputs if c and c.type.dtype == constant.type.dtype]
        with suppress(*KERNEL_ERRORS):
            values = [Value("", part.type) for part in parts]
            if len(parts) == len(constant.inputs) and join.infer_shape(*values) == room.shape:
                ends = list(accumulate(part.type.shape[join.axis] for part in parts[:-1]))
                return zip(np.split(room, ends, join.axis), parts, strict=True)
    return [(room, constant)]


def _usable_as_it_lies(constant: Constant, is_table: bool) -> bool:
    """A range of a blob stays mapped, and all devices share its pages. BLAS needs it aligned."""
    if isinstance(constant, BlobRange):
        return is_table or constant.offset % ITEM_BYTES[constant.type.dtype] == 0
    return not constant.type.planned


def _require_values(constants: Iterable[Constant]) -> None:
    if not all(constant.has_values for constant in constants):
        raise RunFailed.of(
            "placeholder_weights",
            "The model was built with placeholder weights, so it can be planned and timed but not "
            "run. Compile it with its weights.",
        )
