"""When each task and each submodel runs."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import accumulate, pairwise
from math import inf
from typing import NamedTuple

from engines.model.program import Gear, Plan, Submodel, Task
from engines.timing.costs import duration_us, transfer_us
from schemas.profile import Transfer
from schemas.targets import Target

Span = tuple[float, float]
"""A start and an end, in microseconds."""
_MOST_RUNNING = 64
"""More tasks wait their turn, which keeps a graph with thousands of labels linear."""


def unit_of(engine: str, target: Target) -> tuple[str, int]:
    """The unit that an engine's tasks compete for, and its cores."""
    if engine == "vector" and target.vector_cores:
        return engine, target.vector_cores
    if engine in ("aicore", "vector"):
        return "aicore", target.cube_cores
    return engine, target.ai_cpus if engine == "aicpu" else 1


def demand_of(task: Task, target: Target) -> tuple[str, float]:
    """A task's unit, and the part of it that the task holds."""
    unit, cores = unit_of(task.engine, target)
    return unit, min(task.cost.cores / cores, 1) or 1


def simulate(tasks: Sequence[Task], target: Target) -> list[Span]:
    """Tasks that together want more cores or bandwidth than there is slow down in proportion."""
    durations = [duration_us(task.cost, target) for task in tasks]
    if len({task.stream for task in tasks}) < 2:
        return list(pairwise(accumulate(durations, initial=0.0)))
    followers, waiting = _followers(tasks, target)
    starts, ends = [0.0] * len(tasks), [0.0] * len(tasks)
    due = [(0.0, index) for index, count in enumerate(waiting) if not count]
    running: dict[int, tuple[str, float, float]] = {}
    left, now = list(durations), 0.0
    while due or running:
        while due and due[0][0] <= now and len(running) < _MOST_RUNNING:
            index = heappop(due)[1]
            starts[index] = now
            bandwidth = tasks[index].cost.memory_us / (durations[index] or 1)
            running[index] = *demand_of(tasks[index], target), bandwidth
        slowdowns = _slowdowns(running)
        finishes = [(now + left[index] * slowdown, index) for index, slowdown in slowdowns]
        then = min(finishes)[0] if finishes else inf
        if due and len(running) < _MOST_RUNNING:
            then = min(then, due[0][0])
        for (finish, index), (_, slowdown) in zip(finishes, slowdowns, strict=True):
            if finish > then:
                left[index] = (finish - then) / slowdown
                continue
            del running[index]
            ends[index] = then
            for follower, delay in followers[index]:
                starts[follower] = max(starts[follower], then + delay)
                waiting[follower] -= 1
                if not waiting[follower]:
                    heappush(due, (starts[follower], follower))
        now = then
    return list(zip(starts, ends, strict=True))


def _followers(
    tasks: Sequence[Task], target: Target
) -> tuple[list[list[tuple[int, float]]], list[int]]:
    """Who waits for each task and how long after it, and for how many each one waits."""
    followers: list[list[tuple[int, float]]] = [[] for _ in tasks]
    waiting = [len(task.after) for task in tasks]
    latest: dict[int, int] = {}
    for index, task in enumerate(tasks):
        for earlier in task.after:
            followers[earlier].append((index, target.event_us))
        if task.stream in latest:
            followers[latest[task.stream]].append((index, 0.0))
            waiting[index] += 1
        latest[task.stream] = index
    return followers, waiting


def _slowdowns(running: dict[int, tuple[str, float, float]]) -> list[tuple[int, float]]:
    loads: dict[str, float] = {}
    memory = 0.0
    for unit, share, bandwidth in running.values():
        loads[unit] = loads.get(unit, 0.0) + share
        memory += bandwidth
    return [
        (index, max(loads[unit], memory if bandwidth else 1.0, 1.0))
        for index, (unit, _, bandwidth) in running.items()
    ]


def plan_latency_us(tasks: Sequence[Task], target: Target) -> float:
    return max([end for _, end in simulate(tasks, target)], default=0.0)


class FlowTimes(NamedTuple):
    starts: list[float]
    """Of each submodel."""
    transfers: list[Transfer]
    latency_us: float


def time_flow(gear: Gear, target: Target) -> FlowTimes:
    """Submodels in different places run at once, and what passes between them crosses a link.

    The model's inputs are on every device when the clock starts, and its outputs on some device
    when it stops.
    """
    free_at: dict[str | None, float] = {}
    made: dict[str, tuple[str | None, float]] = {}
    starts, transfers = [], []
    results, returned = {port.name for port in gear.outputs}, []

    def cross(receiver: int | None, sizes: list[int], start: float) -> float:
        end = start + transfer_us(sum(sizes), target)
        transfers.append(Transfer(submodel=receiver, bytes=sum(sizes), start_us=start, end_us=end))
        return end

    for number, submodel in enumerate(gear.submodels):
        plan, place = submodel.plan, _place_of(submodel)
        start = free_at.get(place, 0.0)
        crossing = []
        for name, index in zip(submodel.inputs, plan.inputs, strict=True):
            source, ready = made.get(name, (None if place == "host" else place, 0.0))
            start = max(start, ready)
            if source != place:
                crossing.append(_nbytes(plan, index))
        starts.append(cross(number, crossing, start) if crossing else start)
        free_at[place] = end = starts[-1] + plan_latency_us(plan.tasks, target)
        made.update(dict.fromkeys(submodel.outputs, (place, end)))
        if place == "host":
            given = zip(submodel.outputs, plan.outputs, strict=True)
            returned += [_nbytes(plan, index) for name, index in given if name in results]
    if returned:
        free_at["host"] = cross(None, returned, free_at["host"])
    return FlowTimes(starts, transfers, round(max(free_at.values(), default=0.0), 3))


def _place_of(submodel: Submodel) -> str | None:
    return "host" if submodel.process_engine == "HOST_CPU" else submodel.logic_device_id


def _nbytes(plan: Plan, tensor: int) -> int:
    type = plan.tensors[tensor].type
    return type.nbytes if type.planned else 0
