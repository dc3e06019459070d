"""Finds a small set of nodes that must stay in fp32 for a model to meet a tolerance.

The set grows, by the nodes at which the error grows most, until the tolerance is met. Then
whatever can be taken out again is. Every step is a real build and a real run.
"""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from engines.diagnosis.errors import magnitude
from engines.diagnosis.reference import load, load_unoptimised, reference_for
from engines.diagnosis.samples import decode_inputs
from engines.diagnosis.subject import Subject, fallen_back, rows_of
from engines.diagnosis.verify import Comparison
from engines.importers.ordering import order_nodes
from engines.model.program import decode_program
from schemas.accuracy import Attempt, TuneRequest, Tuning

_LARGEST_FP16 = 65504
_SUSPICION_INHERITED = 0.5
"""Error that shows at a node may be the rounding of its inputs, laid bare."""


@dataclass(frozen=True, slots=True)
class _Outcome:
    met: bool
    attempt: Attempt
    errors: dict[str, float]
    """By tensor, where the run was watched."""


def tune_precision(
    subject: Subject, request: TuneRequest, time_limit_s: float = math.inf
) -> Tuning:
    """After `time_limit_s` the set is made no smaller."""
    deadline = time.monotonic() + time_limit_s
    tuner = _Tuner(subject, request)
    before = tuner.attempt([], watch=True)
    kept, after = tuner.grow(before)
    if after.met:
        kept, after = tuner.shrink(kept, after, deadline)
    chosen = set(kept)
    kept = [node.name for node in subject.model.graph.nodes if node.name in chosen]
    options = {**subject.given, **tuner.changes(kept)}
    return Tuning(
        met=after.met,
        tolerance=request.tolerance,
        options={name: value for name, value in options.items() if name != "use_cache"},
        kept=kept,
        nodes=len(subject.model.graph.nodes),
        before=before.attempt,
        after=after.attempt,
        builds=tuner.builds,
        seeded=list(
            dict.fromkeys(name for each in tuner.references for name in each.sample.seeded)
        ),
    )


class _Tuner:
    def __init__(self, subject: Subject, request: TuneRequest) -> None:
        self.builds = 0
        self._subject = subject
        self._request = request
        own = subject.options.get("precision", "origin")
        self._precision = request.precision or ("fp16" if own == "origin" else own)
        unoptimised = load_unoptimised(subject)
        samples = [decode_inputs(given, subject.blobs) for given in request.samples or [{}]]
        self.references = [
            reference_for(unoptimised, unoptimised, given, seed)
            for seed, given in enumerate(samples, request.seed)
        ]
        graph = subject.model.graph
        self._nodes = [graph.nodes[index] for index in order_nodes(graph, [])]
        self._running: set[str] = set()
        """In any build so far: keeping one node may bring back another that was merged with it."""

    @property
    def _candidates(self) -> list[str]:
        return [node.name for node in self._nodes if node.name in self._running]

    def changes(self, kept: Sequence[str]) -> dict[str, Any]:
        own = self._subject.options.get("node_precision", {})
        return {"precision": self._precision, "node_precision": own | dict.fromkeys(kept, "fp32")}

    def attempt(self, kept: Sequence[str], *, watch: bool = False) -> _Outcome:
        self.builds += 1
        build = self._subject.build(self.changes(kept))
        model = load(decode_program(build.program), self._subject)
        self._running.update(row["node"] for row in rows_of(build) if row["engine"])
        outputs, errors = [], dict[str, float]()
        for reference in self.references:
            comparison = Comparison(model.program, reference, self._request.tolerance)
            run = model.run(reference.sample.inputs, observe=comparison.observe if watch else None)
            outputs += comparison.outputs(run.outputs)
            for name, found in comparison.tensors.items():
                errors[name] = max(errors.get(name, 0), _or_infinite(found.relative_error))
        worst = max(_or_infinite(found.relative_error) for found in outputs)
        attempt = Attempt(
            relative_error=None if worst == math.inf else worst,
            latency_us=build.summary.estimated_latency_us,
            fallback_nodes=len(fallen_back(build)),
        )
        return _Outcome(all(found.within_tolerance for found in outputs), attempt, errors)

    def grow(self, outcome: _Outcome) -> tuple[list[str], _Outcome]:
        """The most suspect come first in the list."""
        kept: list[str] = []
        if not outcome.met and self._precision != "bf16" and (kept := self._out_of_range()):
            outcome = self.attempt(kept, watch=True)
        count = 1
        while not outcome.met and (ranked := self._rank(outcome.errors, set(kept))):
            kept += ranked[:count]
            outcome = self.attempt(kept, watch=True)
            count *= 2
        return kept, outcome

    def shrink(
        self, kept: list[str], outcome: _Outcome, deadline: float
    ) -> tuple[list[str], _Outcome]:
        """Try without each half, each quarter, and at last each node."""
        size = len(kept)
        while size > 1:
            size = math.ceil(size / 2)
            for end in range(len(kept), 0, -size):
                if self.builds >= self._request.max_builds or time.monotonic() > deadline:
                    return kept, outcome
                fewer = kept[: max(0, end - size)] + kept[end:]
                if fewer and (tried := self.attempt(fewer)).met:
                    kept, outcome = fewer, tried
        return kept, outcome

    def _out_of_range(self) -> list[str]:
        """The nodes that read or write a tensor which fp16 cannot hold."""
        large = {
            name
            for reference in self.references
            for name in reference.writer
            if "float" in reference[name].dtype.name and magnitude(reference[name]) > _LARGEST_FP16
        }
        found = {reference.writer.get(name) for reference in self.references for name in large}
        held = self.references[0].writer
        for node in self._nodes:
            if not large.isdisjoint(node.reads):
                found.add(node.name)
                # A view has no task, and so no tensor of its own to look at.
                large.update(name for name in node.outputs if name and name not in held)
        return [name for name in self._candidates if name in found]

    def _rank(self, errors: dict[str, float], kept: Collection[str]) -> list[str]:
        """The nodes not yet kept, by the error that they add."""
        errors, added = dict(errors), {}
        for node in self._nodes:
            incoming = max((errors.get(name, 0) for name in node.reads), default=0)
            outgoing = max(errors.setdefault(name, incoming) for name in node.outputs)
            added[node.name] = outgoing - incoming if outgoing > incoming else 0
        watched = self.references[0].writer
        blame: dict[str, float] = {}
        for node in reversed(self._nodes):
            suspicion = max(added[node.name], *(blame.get(name, 0) for name in node.outputs))
            added[node.name] = suspicion = min(suspicion, 1e300)
            is_view = not any(name in watched for name in node.outputs)
            passed_on = suspicion * (1 if is_view or node.name in kept else _SUSPICION_INHERITED)
            for name in node.reads:
                blame[name] = max(blame.get(name, 0), passed_on)
        return sorted((n for n in self._candidates if n not in kept), key=lambda n: -added[n])


def _or_infinite(error: float | None) -> float:
    return math.inf if error is None else error
