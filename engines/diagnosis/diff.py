"""What differs between two builds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from engines.diagnosis.subject import Subject
from engines.diagnosis.times import timed_tasks
from engines.model.program import Program
from engines.model.views import summarize
from schemas.comparison import BuildDiff, Change, NodeChange, NodeState
from schemas.options import Options
from schemas.report import FALLBACK_ENGINES

_FIGURES = (
    "target", "estimated_latency_us", "arena_bytes", "weight_bytes", "kernels", "streams", "events",
)  # fmt: skip


class Side(NamedTuple):
    model_id: str
    program: Program
    subject: Subject | None
    """None for a model that came as a file."""


def diff(before: Side, after: Side) -> BuildDiff:
    """Nodes are matched by name, in the largest gear of each."""
    old, new = _node_states(before.program), _node_states(after.program)
    nodes = [
        NodeChange(node=name, before=old.get(name), after=new.get(name))
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    nodes.sort(key=lambda change: -abs(_time_us(change.after) - _time_us(change.before)))
    options = []
    if before.subject and after.subject:
        first, second = (
            Options.model_validate(each).model_dump(mode="json", exclude={"use_cache"})
            for each in (before.subject.options, after.subject.options)
        )
        options = [change for change in _paired(first, second) if change.before != change.after]
    return BuildDiff(
        before=before.model_id,
        after=after.model_id,
        options=options,
        figures=_paired(_figures(before, old), _figures(after, new)),
        nodes=nodes,
    )


def _paired(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Change]:
    return [Change(name=name, before=value, after=after[name]) for name, value in before.items()]


def _figures(side: Side, states: Mapping[str, NodeState]) -> dict[str, Any]:
    summary = summarize(side.program, side.model_id)
    fallbacks = sum(state.engine in FALLBACK_ENGINES for state in states.values())
    return {name: getattr(summary, name) for name in _FIGURES} | {"fallback_nodes": fallbacks}


def _time_us(state: NodeState | None) -> float:
    return state.time_us if state else 0


def _node_states(program: Program) -> dict[str, NodeState]:
    """A node with several kernels shows its fallback, or else the slowest."""
    states = [NodeState() for _ in program.node_names]
    timed = timed_tasks(program.gears[program.largest_gear], program.chip)
    for task, time_us in sorted(timed, key=lambda t: (t.task.engine in FALLBACK_ENGINES, t[1])):
        dtypes = {step.node: step.dtypes[0] for step in task.steps}
        for origin in task.origins:
            state = states[origin]
            state.engine, state.kernel = task.engine, task.kernel
            state.dtype = dtypes.get(program.node_names[origin], task.steps[-1].dtypes[0])
            state.time_us = round(state.time_us + time_us / len(task.origins), 3)
    return dict(zip(program.node_names, states, strict=True))
