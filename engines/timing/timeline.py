"""When each task and each submodel runs."""

from collections.abc import Sequence

from engines.model.program import Submodel, Task
from engines.timing.costs import transfer_us
from schemas.targets import Target


def simulate(tasks: Sequence[Task], target: Target) -> list[tuple[float, float]]:
    """Each task's start and end, in microseconds. A kernel fills its unit while it runs."""
    spans: list[tuple[float, float]] = []
    free_at: dict[int | str, float] = {}
    for task in tasks:
        shares_cube = task.engine == "vector" and not target.vector_cores
        unit = "aicore" if shares_cube else task.engine
        start = max(free_at.get(task.stream, 0.0), free_at.get(unit, 0.0))
        for earlier in task.after:
            start = max(start, spans[earlier][1] + target.event_us)
        end = start + task.cost.launch_us + max(task.cost.compute_us, task.cost.memory_us)
        free_at[task.stream] = free_at[unit] = end
        spans.append((start, end))
    return spans


def plan_latency_us(tasks: Sequence[Task], target: Target) -> float:
    return max((end for _, end in simulate(tasks, target)), default=0.0)


def flow_latency_us(submodels: Sequence[Submodel], target: Target) -> float:
    """Submodels in different places run at once, and what passes between them crosses a link."""
    free_at: dict[str | None, float] = {}
    made: dict[str, tuple[str | None, float]] = {}
    for submodel in submodels:
        place = "host" if submodel.process_engine == "HOST_CPU" else submodel.logic_device_id
        start = free_at.get(place, 0.0)
        crossing = []
        for name, index in zip(submodel.inputs, submodel.plan.inputs, strict=True):
            # The model's inputs are on every device when the clock starts.
            source, ready = made.get(name, (None if place == "host" else place, 0.0))
            start = max(start, ready)
            if source != place:
                type = submodel.plan.tensors[index].type
                crossing.append(type.nbytes if type.planned else 0)
        if crossing:
            start += transfer_us(sum(crossing), target)
        free_at[place] = end = start + plan_latency_us(submodel.plan.tasks, target)
        made.update(dict.fromkeys(submodel.outputs, (place, end)))
    return round(max(free_at.values(), default=0.0), 3)
