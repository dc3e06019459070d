"""What each fallback costs and what removes it. Every saving is that of a real build."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from engines.compiler import collector_paused
from engines.diagnosis.fallbacks import Cause, failed_constraints, group_by_cause
from engines.diagnosis.subject import Subject, fallen_back, rows_of
from engines.diagnosis.times import timed_tasks
from engines.model.program import decode_program
from schemas.diagnosis import CostedFallback, Explanation, NodeExplanation, Trial, UnknownNode
from schemas.problems import Refusal, suggest
from schemas.report import FALLBACK_ENGINES, Assignment

_WORTH_ADVISING = 0.01
"""The least part of the latency that an option has to save."""
_RETYPING = {"precision", "node_precision", "op_precision"}


@dataclass(frozen=True, slots=True)
class _Tried:
    trial: Trial
    fallen_back: set[str]


@collector_paused()
def explain(
    subject: Subject, node: str | None = None, *, savings: bool = True
) -> Explanation | NodeExplanation:
    """Describes the largest gear, as a compile's report does."""
    explainer = _Explainer(subject, savings=savings)
    return explainer.model() if node is None else explainer.node(node)


class _Explainer:
    def __init__(self, subject: Subject, *, savings: bool) -> None:
        self._subject = subject
        self._savings = savings
        self._build = subject.build()
        self._latency_us = self._build.summary.estimated_latency_us
        program = decode_program(self._build.program)
        self._tasks = list(timed_tasks(program.gears[program.largest_gear], program.chip))
        self._front = self._build.front
        self._placements = self._build.placements[program.largest_gear]
        self._causes = group_by_cause(self._placements, self._front)

    def model(self) -> Explanation:
        time_of: defaultdict[tuple[str, str], float] = defaultdict(float)
        for task, time_us in self._tasks:
            for step in task.steps:
                time_of[task.engine, step.node] += time_us / len(task.steps)
        fallbacks = []
        for cause in self._causes:
            fallback = cause.describe(self._front)
            cost_us = sum(time_of[cause.engine, name] for name in {n.name for n in cause.nodes})
            fallbacks.append(
                CostedFallback(
                    **dict(fallback),
                    cost_us=round(cost_us, 3),
                    share=round(min(1, cost_us / (self._latency_us or 1)), 4),
                    trials=self._cures(fallback.nodes),
                )
            )
        least_us = _WORTH_ADVISING * self._latency_us
        return Explanation(
            model_id=self._build.model_id,
            target=self._front.target.name,
            latency_us=self._latency_us,
            fallbacks=sorted(fallbacks, key=lambda fallback: -fallback.cost_us),
            advice=[each.trial for each in self._tried if each.trial.saving_us > least_us],
        )

    def node(self, name: str) -> NodeExplanation:
        rows = rows_of(self._build)
        names = [row["node"] for row in rows]
        if name not in names:
            message = f"The graph has no node '{name}'.{suggest(name, names)}"
            raise UnknownNode.of("unknown_node", message)
        index = names.index(name)
        row = rows[index]
        tasks = [timed for timed in self._tasks if index in timed.task.origins]
        others = {origin for task, _ in tasks for origin in task.origins} - {index}
        fused_with = [names[origin] for origin in sorted(others)]
        refusals = [
            refused
            for node, placement in self._placements.items()
            if index in node.origins and placement.engine.name == row["engine"]
            for refused in placement.refusals
        ]
        explanation = NodeExplanation(
            assignment=row,
            why=list(self._sentences(row, index, fused_with)),
            rejected=failed_constraints(list(dict.fromkeys(refusals))),
            fused_with=fused_with,
            kernel_us=round(sum(time_us for _, time_us in tasks), 3),
        )
        if causes := self._causes_of(index):
            fallbacks = [cause.describe(self._front) for cause in causes]
            explanation.fix = " ".join(dict.fromkeys(fallback.fix for fallback in fallbacks))
            explanation.rejected = explanation.rejected or fallbacks[0].rejected
            explanation.trials = self._cures([name])
        return explanation

    def _does_cube_work(self, index: int) -> bool:
        return any(index in node.origins and node.op.unit == "cube" for node in self._placements)

    def _causes_of(self, index: int) -> list[Cause]:
        return [cause for cause in self._causes if index in cause.origins]

    def _sentences(self, row: Assignment, index: int, fused_with: list[str]) -> Iterator[str]:
        engine, pin = row["engine"], self._front.model.graph.nodes[index].hints.engine
        if engine is None:
            yield f"It does not run: {row['removed_by']} removed it."
            return
        if pattern := row.get("recognised_as"):
            yield f"It was recognised as part of {pattern}."
        if engine == "local":
            yield "It needs no task: its result lies in the same bytes as its inputs."
            return
        if pin:
            yield f"It runs on {engine}, to which it is pinned."
        elif engine in FALLBACK_ENGINES and (causes := self._causes_of(index)):
            yield f"It falls back to {engine}."
            yield from (cause.describe(self._front).cause for cause in causes)
        elif engine == "aicore" and not self._does_cube_work(index):
            yield "It is vector work, which runs on aicore as part of a cube op's kernel."
        else:
            yield f"It runs on {engine}, the first engine in the order of placement to take it."
            yield from (f"Not on {each['engine']}: {each['reason']}." for each in row["rejected"])
        for reason in row.get("ruled_out", []):
            yield f"The bound sizes rule out a branch, so a run that takes it fails. {reason}"
        if fused_with:
            yield f"It is fused into the kernel '{row['kernel']}'."
        for miss in row.get("not_fused", []):
            yield f"Not fused by {miss['by']}: {miss['reason'].rstrip('.')}."
        if not fused_with and "not_fused" not in row:
            if engine in FALLBACK_ENGINES:
                yield "It is not fused: only the cube and vector units run fused kernels."
            else:
                yield from self._why_alone(index)

    def _why_alone(self, index: int) -> Iterator[str]:
        """A refusal to fuse is recorded on the later node."""
        nodes, rows = self._front.model.graph.nodes, rows_of(self._build)
        results = set(nodes[index].outputs) - {""}
        readers = [row for row, n in zip(rows, nodes, strict=True) if results.intersection(n.reads)]
        misses = [(row["node"], miss) for row in readers for miss in row.get("not_fused", [])]
        for reader, miss in misses:
            yield f"Its reader '{reader}' is not fused by {miss['by']}: {miss['reason']}."
        if not misses:
            yield "It is not fused: no fusion joins its op with those of its neighbours."

    def _cures(self, nodes: list[str]) -> list[Trial]:
        return [each.trial for each in self._tried if each.fallen_back.isdisjoint(nodes)]

    @cached_property
    def _tried(self) -> list[_Tried]:
        tried = []
        built = {self._build.model_id}
        for changes in self._candidates() if self._savings else ():
            try:
                build = self._subject.build(changes)
            except Refusal:
                continue  # An option that does not suit this model is no advice.
            if build.model_id not in built:
                built.add(build.model_id)
                latency_us, remaining = build.summary.estimated_latency_us, fallen_back(build)
                trial = Trial(
                    options=changes,
                    latency_us=latency_us,
                    saving_us=round(self._latency_us - latency_us, 3),
                    arena_bytes=build.summary.arena_bytes,
                    fallback_nodes=len(remaining),
                    changes_results=not _RETYPING.isdisjoint(changes),
                )
                tried.append(_Tried(trial, remaining))
        return sorted(tried, key=lambda each: each.trial.latency_us)

    def _candidates(self) -> Iterator[dict[str, Any]]:
        """Each restriction lifted, each lower precision, and then all of them at once."""
        options = self._front.options
        defaults: dict[str, Any] = {
            "exclude_engines": [],
            "disable_passes": [],
            "pins": {},
            "max_streams": None,
            "optimize_for": "latency",
            "node_precision": {},
            "op_precision": {},
        }
        lifted = {
            name: value for name, value in defaults.items() if getattr(options, name) != value
        }
        yield from ({name: value} for name, value in lifted.items())
        lower = {"origin": ["fp16", "mixed"], "fp16": []}.get(options.precision, ["fp16"])
        no_list = {"mixed_precision_list": None} if options.mixed_precision_list else {}
        yield from ({"precision": precision} | no_list for precision in lower)
        if len(lifted) > 1:
            yield lifted
        if lifted and lower:
            yield lifted | {"precision": "fp16"} | no_list
