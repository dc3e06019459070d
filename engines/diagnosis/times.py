"""The simulated time that each task of a gear accounts for."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from engines.model.program import Gear, Plan, Task
from engines.timing.costs import duration_us
from engines.timing.timeline import plan_latency_us, time_flow
from schemas.targets import Target


class TimedTask(NamedTuple):
    task: Task
    time_us: float


def timed_tasks(gear: Gear, target: Target) -> Iterator[TimedTask]:
    """A host task bears its part of the trips over the link, and a body's task all its calls."""
    hosts = [i for i, each in enumerate(gear.submodels) if each.process_engine == "HOST_CPU"]
    trips_us = [0.0] * len(gear.submodels)
    for trip in time_flow(gear, target).transfers if hosts else ():
        # It leads to a host submodel, or back from the latest one.
        receiver = len(trips_us) if trip["submodel"] is None else trip["submodel"]
        if latest := bisect_right(hosts, receiver):
            trips_us[hosts[latest - 1]] += trip["end_us"] - trip["start_us"]
    for submodel, extra_us in zip(gear.submodels, trips_us, strict=True):
        timed = list(_timed(submodel.plan, target, 1))
        yield from (TimedTask(task, time_us + extra_us / len(timed)) for task, time_us in timed)


def _timed(plan: Plan, target: Target, calls: float) -> Iterator[TimedTask]:
    for task in plan.tasks:
        if not task.bodies:
            yield TimedTask(task, calls * duration_us(task.cost, target))
            continue
        yield TimedTask(task, calls * task.cost.launch_us)
        each_us = max(plan_latency_us(body.tasks, target) for body in task.bodies)
        for body in task.bodies:
            yield from _timed(body, target, calls * task.cost.compute_us / (each_us or 1))
