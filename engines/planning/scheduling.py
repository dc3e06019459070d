"""Chooses each task's stream and place in the launch order, by simulating the candidates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from engines.model.program import Cost, Plan, Task
from engines.planning.jobs import Job, reordered
from engines.planning.residency import cached_costs
from engines.planning.streams import Schedule, schedule
from engines.timing.costs import duration_us
from engines.timing.timeline import demand_of, plan_latency_us
from schemas.problems import InvalidGraph
from schemas.targets import Target

_FREE_STREAMS = 4
"""The most that tasks with no label are spread over."""
_WORTHWHILE = 0.98
"""More streams need more memory, so they must bring the time below this part."""


class Arrangement(NamedTuple):
    jobs: list[Job]
    predecessors: list[list[int]]
    schedule: Schedule
    costs: list[Cost]

    def apply(self) -> list[Task]:
        tasks = [job.task for job in self.jobs]
        for task, stream, after, cost in zip(
            tasks, self.schedule.streams, self.schedule.after, self.costs, strict=True
        ):
            task.stream, task.after, task.cost = stream, after, cost
        return tasks


def arrange(
    plan: Plan,
    jobs: list[Job],
    predecessors: list[list[int]],
    target: Target,
    limit: int | None,
    *,
    concurrent: bool,
    may_slice: bool,
) -> Arrangement:
    """Each label has its stream. The other tasks share one, unless more simulate faster."""
    labelled, free = _lanes(jobs, limit)
    lanes = [free[0] if job.label is None else labelled[job.label] for job in jobs]
    costs = cached_costs(plan, jobs, target, may_slice)
    best = Arrangement(jobs, predecessors, _joined(lanes, predecessors), costs)
    if not concurrent or len(free) + len(labelled) < 2:
        return best
    durations = [duration_us(cost, target) for cost in costs]
    remaining = list(durations)
    for index in reversed(range(len(jobs))):
        for source in predecessors[index]:
            remaining[source] = max(remaining[source], durations[source] + remaining[index])
    critical_us = max(remaining, default=0)
    if critical_us >= sum(durations) * _WORTHWHILE:
        return best

    def candidates() -> Iterator[Arrangement]:
        """The order as it is, which needs little memory; then the longest paths first."""
        lister = _Lister(jobs, predecessors, durations, labelled, free, target)
        lanes, _ = lister.place(range(len(jobs)))
        yield Arrangement(jobs, predecessors, _joined(lanes, predecessors), costs)
        lanes, starts = lister.place(sorted(range(len(jobs)), key=lambda i: -remaining[i]))
        order = sorted(range(len(jobs)), key=starts.__getitem__)
        moved, sources = reordered(jobs, predecessors, order)
        joined = _joined([lanes[index] for index in order], sources)
        yield Arrangement(moved, sources, joined, cached_costs(plan, moved, target, may_slice))

    to_beat = plan_latency_us(best.apply(), target) * _WORTHWHILE
    for candidate in candidates():
        if (latency_us := plan_latency_us(candidate.apply(), target)) < to_beat:
            best, to_beat = candidate, latency_us * _WORTHWHILE
        if critical_us >= to_beat:
            break
    return best


def _lanes(jobs: Sequence[Job], limit: int | None) -> tuple[dict[str, int], range]:
    """The stream of each label, and those for the other tasks."""
    labels = dict.fromkeys(job.label for job in jobs if job.label is not None)
    count = len(labels)
    if limit is not None and count > limit:
        raise InvalidGraph.of(
            "too_many_streams",
            f"The graph has {count} stream labels, which each need a stream, and max_streams "
            f"is {limit}. Raise it, or use fewer labels.",
        )
    end = min(count + _FREE_STREAMS, limit or count + _FREE_STREAMS)
    return {label: lane for lane, label in enumerate(labels)}, range(min(count, end - 1), end)


def _joined(lanes: Sequence[int], predecessors: Sequence[Sequence[int]]) -> Schedule:
    numbers: dict[int, int] = {}
    return schedule([numbers.setdefault(lane, len(numbers)) for lane in lanes], predecessors)


class _Lister(NamedTuple):
    jobs: Sequence[Job]
    predecessors: Sequence[Sequence[int]]
    durations: Sequence[float]
    labelled: dict[str, int]
    free: range
    target: Target

    def place(self, order: Sequence[int]) -> tuple[list[int], list[float]]:
        """Give each task in turn the stream on which it starts soonest. Streams and starts."""
        jobs, predecessors, durations, labelled, free, target = self
        lanes, starts, ends = [0] * len(jobs), [0.0] * len(jobs), [0.0] * len(jobs)
        lane_free, unit_free = [0.0] * free.stop, dict[str, float]()
        event_us = target.event_us
        for index in order:
            job, sources = jobs[index], predecessors[index]
            unit, share = demand_of(job.task, target)
            floor, best = unit_free.get(unit, 0.0), None
            for lane in free if job.label is None else (labelled[job.label],):
                start, events = max(lane_free[lane], floor), 0
                for source in sources:
                    if lanes[source] != lane:
                        start, events = max(start, ends[source] + event_us), events + 1
                if best is None or (start, events, lane) < best:
                    best = start, events, lane
            assert best
            starts[index], _, lanes[index] = best
            lane_free[lanes[index]] = ends[index] = starts[index] + durations[index]
            # The unit is booked as if the task's cores were spread thinly over all of it.
            unit_free[unit] = max(floor, starts[index] - durations[index] * (1 - share))
            unit_free[unit] += durations[index] * share
        return lanes, starts
