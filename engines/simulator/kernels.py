"""Executes the steps of one task."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod

import numpy as np

from engines.ir.constants import Literal
from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array
from engines.ir.graph import Value
from engines.ir.halves import copy_as
from engines.ir.inference import KERNEL_ERRORS, infer_types
from engines.ir.op import Op, run_kernel
from engines.ir.types import Shape
from engines.model.program import Step, Task
from schemas.problems import Refusal, RunFailed

_BLOCK_ELEMENTS = 1 << 15
"""A chain's temporaries stay in the processor's cache at this size."""

Observer = Callable[[Task, Step, Sequence[Array], Sequence[Array]], None]
"""Is shown each step's inputs and results, fused or not. It may neither change nor keep them."""


class TaskKernel:
    def __init__(self, task: Task, ops: Sequence[Op], planned: bool) -> None:
        self._task = task
        self._steps = [(ops[step.op], step) for step in task.steps]
        self._results = task.results
        self._checks_shapes = not planned
        # The elementwise steps at the end run block by block.
        self._head = len(self._steps)
        while planned and self._head and self._steps[self._head - 1][0].elementwise:
            self._head -= 1
        tail = task.steps[self._head :]
        self._tail_reads = {r for step in tail for r in step.inputs if r is not None}
        self._tail_reads.update(task.results)

    def run(self, registers: list[Array], destinations: Sequence[Array | None]) -> list[Array]:
        """Store the results in their destinations. One with none is sized now, and copied."""
        self._run_steps(self._steps[: self._head], registers)
        tail = self._steps[self._head :]
        stores = [array for array in destinations if array is not None]
        if tail and stores[0].size > _BLOCK_ELEMENTS and self._can_block(registers, stores):
            for block in _blocks(stores[0].shape):
                pieces = [
                    _piece(array, block, stores[0].ndim) if index in self._tail_reads else array
                    for index, array in enumerate(registers)
                ]
                self._run_steps(tail, pieces)
                for store, result in zip(stores, self._results, strict=True):
                    copy_as(store[block], pieces[result])
            return stores
        self._run_steps(tail, registers)
        return self.store([registers[result] for result in self._results], destinations)

    def run_observed(
        self, registers: list[Array], destinations: Sequence[Array | None], observe: Observer
    ) -> list[Array]:
        """As `run`, but in one block, so that every value exists whole."""
        self._run_steps(self._steps, registers)
        self.show(registers, observe)
        return self.store([registers[result] for result in self._results], destinations)

    def show(self, registers: Sequence[Array], observe: Observer) -> None:
        """Before the results are stored, since that may overwrite an input."""
        start = len(self._task.reads)
        for _, step in self._steps:
            results = [
                # A 16-bit value is rounded only if it is stored.
                registers[index].astype(NUMPY_TYPES[dtype], copy=False)
                if index in self._results and dtype in HALF_TYPES
                else registers[index]
                for index, dtype in enumerate(step.dtypes, start)
            ]
            observe(self._task, step, [registers[i] for i in step.inputs if i is not None], results)
            start += len(results)

    def store(self, results: Sequence[Array], destinations: Sequence[Array | None]) -> list[Array]:
        stored = []
        for result, destination in zip(results, destinations, strict=True):
            if destination is None:
                destination = result.copy()
            elif result.shape != destination.shape:
                op, step = self._steps[-1]
                shapes = (
                    f"the shape {list(result.shape)}, where {list(destination.shape)} was planned"
                )
                raise failure(op, step, ValueError(f"it gave {shapes}"))
            else:
                copy_as(destination, result)
            stored.append(destination)
        return stored

    def _can_block(self, registers: Sequence[Array], stores: Sequence[Array]) -> bool:
        shape = stores[0].shape
        read = [registers[index].shape for index in self._tail_reads if index < len(registers)]
        return all(store.shape == shape for store in stores) and np.broadcast_shapes(*read) == shape

    def _run_steps(self, steps: Sequence[tuple[Op, Step]], registers: list[Array]) -> None:
        for op, step in steps:
            inputs = [None if index is None else registers[index] for index in step.inputs]
            try:
                if self._checks_shapes:
                    _check_shapes(op, inputs, len(step.dtypes))
                results = run_kernel(op, inputs, step.dtypes, rounded=self._checks_shapes)
                if len(results) < len(step.dtypes):
                    raise ValueError(f"it gave {len(results)} of {len(step.dtypes)} outputs")
            except Refusal:
                raise
            except Exception as error:
                raise failure(op, step, error) from error
            registers += results


def failure(op: Op, step: Step, error: Exception) -> Refusal:
    if isinstance(error, MemoryError):
        return RunFailed.of("out_of_memory", f"{op} ran out of memory.", step.node)
    cause = str(error) if isinstance(error, KERNEL_ERRORS) else repr(error)
    return RunFailed.of("kernel_failed", f"{op} failed: {cause.rstrip('.')}.", step.node)


def _check_shapes(op: Op, inputs: Sequence[Array | None], count: int) -> None:
    """The checks that the compile could not make, now that the sizes are known."""
    literals = [None if array is None else Literal(array) for array in inputs]
    if all(literal is None or literal.type.dtype in NUMPY_TYPES for literal in literals):
        values = [
            Value(f"input {i}", c.type, None, c) if c else None for i, c in enumerate(literals)
        ]
        infer_types(op, values, count)


def _blocks(shape: Shape) -> Iterator[tuple[slice, ...]]:
    axis = next(a for a in range(len(shape)) if prod(shape[a + 1 :]) <= _BLOCK_ELEMENTS)
    step = _BLOCK_ELEMENTS // prod(shape[axis + 1 :])
    outer = [[slice(index, index + 1) for index in range(size)] for size in shape[:axis]]
    return product(*outer, [slice(start, start + step) for start in range(0, shape[axis], step)])


def _piece(array: Array, block: tuple[slice, ...], rank: int) -> Array:
    """The part of an operand that broadcasts to a block of the result."""
    parts = block[rank - array.ndim :]
    if not parts:
        return array
    return array[
        tuple(slice(None) if n == 1 else p for p, n in zip(parts, array.shape, strict=False))
    ]
