"""Executes one plan, at the planned offsets: a wrong plan gives wrong numbers."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from engines.ir.dtypes import NUMPY_TYPES, Array
from engines.ir.inference import KERNEL_ERRORS
from engines.ir.op import Op
from engines.model.program import Plan, Task, Tensor
from engines.ops.control import Body, Control, conform
from engines.simulator.kernels import Observer, TaskKernel, failure
from engines.simulator.shape_checks import ShapeChecker
from engines.simulator.weights import Weight, weights_read
from schemas.problems import RunFailed


class _Prepared(NamedTuple):
    task: Task
    kernel: TaskKernel
    bound: list[Array | None]
    """For each read, its weight or its place in the arena."""
    bodies: list["PlanRunner"]
    releases: list[int]
    """The buffers sized at run time that no later task uses."""


class PlanRunner:
    """Not for two runs at once: they would share the arena."""

    def __init__(
        self, plan: Plan, ops: Sequence[Op], weight: Callable[[Weight], Array], arena: Array
    ) -> None:
        self._plan = plan
        self._ops = ops
        self._weight = weight
        self._checker = ShapeChecker()
        self._in_arena: dict[int, Array] = {}
        for index, tensor in enumerate(plan.tensors):
            if (offset := plan.buffers[tensor.buffer].offset) is not None:
                self._in_arena[index] = _view(arena[offset:], tensor)
        self._tasks = [self._prepare(task, arena) for task in plan.tasks]
        last_users = {
            plan.tensors[index].buffer: prepared
            for prepared in self._tasks
            for index in prepared.task.reads + prepared.task.writes
        }
        kept = {plan.tensors[index].buffer for index in plan.outputs}
        for buffer, prepared in last_users.items():
            if plan.buffers[buffer].size is None and buffer not in kept:
                prepared.releases.append(buffer)

    def _prepare(self, task: Task, arena: Array) -> _Prepared:
        plan = self._plan
        bound = [
            self._weight(weight).reshape(plan.tensors[index].shape)
            if weight
            else self._in_arena.get(index)
            for index, weight in zip(task.reads, weights_read(plan, task, self._ops), strict=True)
        ]
        planned = all(plan.tensors[index].type.planned for index in task.reads + task.writes)
        start = 0 if task.workspace is None else plan.buffers[task.workspace].offset
        bodies = [PlanRunner(body, self._ops, self._weight, arena[start:]) for body in task.bodies]
        kernel = TaskKernel(task, self._ops, None if planned else self._checker)
        return _Prepared(task, kernel, bound, bodies, [])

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
        for task, kernel, bound, bodies, releases in self._tasks:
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
            for buffer in releases:
                held.pop(buffer, None)
            _check_time(deadline, task)
        return [self._fetch(index, held) for index in plan.outputs]

    def _fetch(self, index: int, held: dict[int, Array]) -> Array:
        tensor = self._plan.tensors[index]
        buffer = self._plan.buffers[tensor.buffer]
        if buffer.constant is not None:
            return self._weight(Weight(buffer.constant)).reshape(tensor.shape)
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
