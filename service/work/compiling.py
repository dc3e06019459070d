"""The work of a compile slot."""

from collections.abc import Iterable

from schemas.report import ModelSummary
from service.spec import BuildRecord, BuiltModel, CompileSpec, digest_of, report_of
from service.work.workshop import Workshop


def run_job(workshop: Workshop, spec: CompileSpec, compiler: str) -> tuple[BuiltModel, BuildRecord]:
    """The one way that the service compiles, on one machine or on many."""
    from engines.compiler import compile_model

    build = compile_model(
        spec.source, spec.options, workshop.blobs, workshop.toolchain, workshop.stage
    )
    model = built_model(build.model_id, build.program, build.summary, build.blobs)
    resolved = build.resolved | {"compiler": compiler}
    return model, BuildRecord(
        id=digest_of(spec.key, model.id, resolved),
        model_id=model.id,
        resolved=resolved,
        needs=sorted(build.blobs_read - {spec.source.digest}),
        report=report_of(build.assignments, model.summary),
        gear_rows=b"\n".join(build.gear_assignments) if len(build.gear_assignments) > 1 else None,
    )


def built_model(
    model_id: str, program: bytes, summary: ModelSummary, blobs: Iterable[str]
) -> BuiltModel:
    as_json = summary.model_dump_json().encode()
    return BuiltModel(model_id, summary.name, summary.target, program, as_json, sorted(blobs))
