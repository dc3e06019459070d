"""Executes the steps of one task."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from engines.ir.blocks import CACHED_ELEMENTS, blocks
from engines.ir.copies import copy_as
from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array
from engines.ir.inference import KERNEL_ERRORS
from engines.ir.op import Op, run_kernel
from engines.ir.types import Shape
from engines.model.program import Step, Task
from engines.simulator.shape_checks import ShapeChecker
from schemas.problems import Refusal, RunFailed

_SPENT = np.empty(0)

_Block = tuple[slice, ...]
_Cut = tuple[_Block, list[tuple[int, _Block]]]
"""A block of the results, and the part of each register that it is made from."""

Observer = Callable[[Task, Step, Sequence[Array], Sequence[Array]], None]
"""Is shown each step's inputs and results, fused or not. It may neither change nor keep them."""


class _Stage(NamedTuple):
    op: Op
    step: Step
    spent: list[int]
    """The registers that no later step reads. Their memory is used again while it is cached."""


class TaskKernel:
    def __init__(self, task: Task, ops: Sequence[Op], checker: ShapeChecker | None) -> None:
        """A task has a checker if any of its sizes comes at run time."""
        self._task = task
        self._steps = [_Stage(ops[step.op], step, []) for step in task.steps]
        last_readers = {index: stage for stage in self._steps for index in stage.step.inputs}
        for register, stage in last_readers.items():
            if register is not None and register not in task.results:
                stage.spent.append(register)
        self._results = task.results
        self._checker = checker
        # The elementwise steps at the end run block by block.
        head = len(self._steps)
        while not checker and head and self._steps[head - 1].op.elementwise:
            head -= 1
        self._head, self._tail = self._steps[:head], self._steps[head:]
        self._cuts: list[_Cut] | None = None
        self._keeps_results = all(stage.op.unit != "python" for stage in self._steps)
        """A custom kernel may write to its result again."""

    def run(self, registers: list[Array], destinations: Sequence[Array | None]) -> list[Array]:
        """Store the results in their destinations. One with none is sized now."""
        self._run_steps(self._head, registers)
        stores = [array for array in destinations if array is not None]
        if self._cuts is None:
            self._cuts = self._cut(registers, stores)
        if not self._cuts:
            self._run_steps(self._tail, registers)
            return self.store([registers[result] for result in self._results], destinations)
        for block, parts in self._cuts:
            pieces = registers.copy()
            for register, part in parts:
                pieces[register] = registers[register][part]
            self._run_steps(self._tail, pieces)
            for store, result in zip(stores, self._results, strict=True):
                copy_as(store[block], pieces[result])
        return stores

    def run_observed(
        self, registers: list[Array], destinations: Sequence[Array | None], observe: Observer
    ) -> list[Array]:
        """As `run`, but in one block, so that every value exists whole."""
        self._run_steps([stage._replace(spent=[]) for stage in self._steps], registers)
        self.show(registers, observe)
        return self.store([registers[result] for result in self._results], destinations)

    def show(self, registers: Sequence[Array], observe: Observer) -> None:
        """Before the results are stored, since that may overwrite an input."""
        start = len(self._task.reads)
        for step in self._task.steps:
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
                is_own = result.base is None and result.flags.c_contiguous and self._keeps_results
                destination = result if is_own else result.copy()
            elif result.shape != destination.shape:
                op, step, _ = self._steps[-1]
                shapes = (
                    f"the shape {list(result.shape)}, where {list(destination.shape)} was planned"
                )
                raise failure(op, step, ValueError(f"it gave {shapes}"))
            else:
                copy_as(destination, result)
            stored.append(destination)
        return stored

    def _cut(self, registers: Sequence[Array], stores: Sequence[Array]) -> list[_Cut]:
        """The blocks of the tail, or none where it runs whole. They are the same on every run."""
        if not self._tail or stores[0].size <= CACHED_ELEMENTS:
            return []
        shape = stores[0].shape
        used = {*self._results, *(r for stage in self._tail for r in stage.step.inputs)}
        read = {index: array.shape for index, array in enumerate(registers) if index in used}
        if any(s.shape != shape for s in stores) or np.broadcast_shapes(*read.values()) != shape:
            return []
        return [
            (block, [(index, _part(block, each)) for index, each in read.items() if prod(each) > 1])
            for block in blocks(shape, CACHED_ELEMENTS)
        ]

    def _run_steps(self, steps: Sequence[_Stage], registers: list[Array]) -> None:
        for op, step, spent in steps:
            inputs = [None if index is None else registers[index] for index in step.inputs]
            try:
                if self._checker:
                    self._checker.check(op, inputs, len(step.dtypes))
                results = run_kernel(op, inputs, step.dtypes, rounded=self._checker is not None)
                if len(results) < len(step.dtypes):
                    raise ValueError(f"it gave {len(results)} of {len(step.dtypes)} outputs")
            except Refusal:
                raise
            except Exception as error:
                raise failure(op, step, error) from error
            registers += results
            for register in spent:
                registers[register] = _SPENT


def failure(op: Op, step: Step, error: Exception) -> Refusal:
    if isinstance(error, MemoryError):
        return RunFailed.of("out_of_memory", f"{op} ran out of memory.", step.node)
    cause = str(error) if isinstance(error, KERNEL_ERRORS) else repr(error)
    return RunFailed.of("kernel_failed", f"{op} failed: {cause.rstrip('.')}.", step.node)


def _part(block: _Block, shape: Shape) -> _Block:
    """The part of an operand that broadcasts to a block of the result."""
    cuts = block[len(block) - len(shape) :]
    return tuple(slice(None) if size == 1 else cut for cut, size in zip(cuts, shape, strict=True))
