"""Diagnosis in this process, for the CLI when it has no service."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from engines.diagnosis.diff import Side, diff
from engines.diagnosis.explain import explain
from engines.diagnosis.gates import apply_gates
from engines.diagnosis.subject import Subject, fallen_back
from engines.diagnosis.sweep import Combination, combinations, row_of, tabulate
from engines.diagnosis.tuning import tune_precision
from engines.diagnosis.verify import verify
from engines.model.program import decode_program
from engines.toolchain import Toolchain
from schemas.accuracy import TuneRequest, VerifyRequest
from schemas.base import Schema
from schemas.comparison import Gates, Sweep, SweepRow
from schemas.diagnosis import NoSource
from schemas.problems import Refusal, validation_faults


def diagnose(
    built: Mapping[str, tuple[bytes, Subject | None]],
    toolchain: Toolchain,
    model_id: str,
    route: str,
    fields: Mapping[str, Any],
) -> Schema:
    """Answer as the route under /models/{id} does. `fields` are its query and its body."""

    def side_of(model_id: str) -> Side:
        program, subject = built[model_id]
        return Side(model_id, decode_program(program), subject)

    model, fields = side_of(model_id), dict(fields)
    try:
        match route.split("/"):
            case ["explain", *_]:
                return explain(_source(model), fields.get("name"), savings=fields["savings"])
            case ["verify"]:
                source = _source(side_of(fields.pop("source", model_id)))
                return verify(model.program, source, VerifyRequest(**fields))
            case ["tune-precision"]:
                return tune_precision(_source(model), TuneRequest(**fields))
            case ["diff", other]:
                return diff(model, side_of(other))
        return apply_gates(model.program, Gates(**fields), toolchain.catalog.engines)
    except ValidationError as error:
        raise Refusal(*validation_faults(error)) from None


def sweep(subject: Subject, vary: Mapping[str, Sequence[Any]]) -> Sweep:
    """One after another."""

    def build(combination: Combination) -> SweepRow | Refusal:
        try:
            built = subject.build(combination.options)
        except Refusal as refusal:
            return refusal
        return row_of(combination, built.model_id, built.summary, len(fallen_back(built)))

    tried = combinations(subject.given, vary, subject.toolchain.targets)
    return tabulate(tried, list(map(build, tried)))


def _source(model: Side) -> Subject:
    if model.subject is None:
        raise NoSource.for_a_file()
    return model.subject
