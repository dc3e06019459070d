"""Executes one plan, at the planned offsets: a wrong plan gives wrong numbers."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array
from engines.ir.inference import KERNEL_ERRORS
from engines.ir.op import Op, widens
from engines.model.program import Plan, Task, Tensor
from engines.ops.control import Body, Control, conform
from engines.simulator.kernels import Observer, TaskKernel, failure
from schemas.problems import RunFailed

Weight = tuple[int, bool]
"""A constant, and whether it is held as float32 for kernels that would widen it on every run."""


def weights_of(plan: Plan, ops: Sequence[Op]) -> Iterator[Weight]:
    for each in plan.with_bodies():
        for task in each.tasks:
            yield from filter(None, _weights_read(each, task, ops))
        for index in each.outputs:
            if (constant := each.buffers[each.tensors[index].buffer].constant) is not None:
                yield constant, False


def _weights_read(plan: Plan, task: Task, ops: Sequence[Op]) -> Iterator[Weight | None]:
    for register, index in enumerate(task.reads):
        tensor = plan.tensors[index]
        constant = plan.buffers[tensor.buffer].constant
        readers = (ops[step.op] for step in task.steps if register in step.inputs)
        wide = tensor.dtype in HALF_TYPES and not task.bodies and all(map(widens, readers))
        yield None if constant is None else (constant, wide)


class PlanRunner:
    """Not for two runs at once: they would share the arena."""

    def __init__(
        self, plan: Plan, ops: Sequence[Op], weight: Callable[[Weight], Array], arena: Array
    ) -> None:
        self._plan = plan
        self._ops = ops
        self._weight = weight
        self._in_arena: dict[int, Array] = {}
        for index, tensor in enumerate(plan.tensors):
            if (offset := plan.buffers[tensor.buffer].offset) is not None:
                self._in_arena[index] = _view(arena[offset:], tensor)
        self._tasks = [self._prepare(task, arena) for task in plan.tasks]

    def _prepare(
        self, task: Task, arena: Array
    ) -> tuple[Task, TaskKernel, list[Array | None], list["PlanRunner"]]:
        plan = self._plan
        bound = [
            self._weight(weight).reshape(plan.tensors[index].shape)
            if weight
            else self._in_arena.get(index)
            for index, weight in zip(task.reads, _weights_read(plan, task, self._ops), strict=True)
        ]
        planned = all(plan.tensors[index].type.planned for index in task.reads + task.writes)
        start = 0 if task.workspace is None else plan.buffers[task.workspace].offset
        bodies = [PlanRunner(body, self._ops, self._weight, arena[start:]) for body in task.bodies]
        return task, TaskKernel(task, self._ops, planned), bound, bodies

    def run(
        self, inputs: Sequence[Array], deadline: float, observe: Observer | None = None
    ) -> list[Array]:
        """The results do not lie in the arena, but may be the inputs or weights themselves."""
        plan = self._plan
        held = {
            plan.tensors[index].buffer: conform(array, plan.tensors[index].dtype)
            for index, array in zip(plan.inputs, inputs, strict=True)
        }
        _check_time(deadline)
        for task, kernel, bound, bodies in self._tasks:
            registers = [
                self._fetch(index, held) if array is None else array
                for index, array in zip(task.reads, bound, strict=True)
            ]
            destinations = [self._destination(index, held) for index in task.writes]
            if bodies:
                results = self._run_control(task, bodies, registers, deadline)
                if observe:
                    kernel.show(registers, observe)
                stored = kernel.store(results, destinations)
            elif observe:
                stored = kernel.run_observed(registers, destinations, observe)
            else:
                stored = kernel.run(registers, destinations)
            for index, array, destination in zip(task.writes, stored, destinations, strict=True):
                if destination is None:
                    held[plan.tensors[index].buffer] = array
            _check_time(deadline, task)
        return [self._fetch(index, held) for index in plan.outputs]

    def _fetch(self, index: int, held: dict[int, Array]) -> Array:
        tensor = self._plan.tensors[index]
        buffer = self._plan.buffers[tensor.buffer]
        if buffer.constant is not None:
            return self._weight((buffer.constant, False)).reshape(tensor.shape)
        array = held[tensor.buffer]
        if buffer.size is None:
            return array
        return array.reshape(tensor.shape) if buffer.kind == "input" else _view(array, tensor)

    def _destination(self, index: int, held: dict[int, Array]) -> Array | None:
        if index in self._in_arena:
            return self._in_arena[index]
        tensor = self._plan.tensors[index]
        size = self._plan.buffers[tensor.buffer].size
        if size is None:
            return None
        if tensor.buffer not in held:
            held[tensor.buffer] = np.empty(size, np.uint8)
        return _view(held[tensor.buffer], tensor)

    def _run_control(
        self, task: Task, runners: Sequence["PlanRunner"], registers: list[Array], deadline: float
    ) -> list[Array]:
        step = task.steps[0]
        op = self._ops[step.op]
        inputs = [None if index is None else registers[index] for index in step.inputs]
        try:
            if not isinstance(op, Control):
                raise TypeError("it takes no subgraphs")
            own = len(inputs) - op.captured
            captured = [array for array in inputs[own:] if array is not None]
            bodies = [
                Body(
                    partial(runner._call, captured, deadline),
                    [plan.tensors[index].type for index in plan.outputs],
                )
                for runner, plan in zip(runners, task.bodies, strict=True)
            ]
            registers += map(conform, op.run(inputs[:own], bodies), step.dtypes)
            return [registers[result] for result in task.results]
        except (*KERNEL_ERRORS, MemoryError) as error:
            raise failure(op, step, error) from error

    def _call(self, captured: list[Array], deadline: float, inputs: Sequence[Array]) -> list[Array]:
        return self.run([*inputs, *captured], deadline)


def _view(memory: Array, tensor: Tensor) -> Array:
    data = memory[tensor.offset : tensor.offset + tensor.type.nbytes]
    return data.view(NUMPY_TYPES[tensor.dtype]).reshape(tensor.shape)


def _check_time(deadline: float, task: Task | None = None) -> None:
    if time.monotonic() > deadline:
        message = "The run passed its time limit. Does a loop fail to end?"
        raise RunFailed.of("time_limit", message, task.steps[0].node if task else None)
