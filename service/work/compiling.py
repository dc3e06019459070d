"""The work of a compile slot."""

from collections.abc import Iterable

from blake3 import blake3

from schemas.library import Blob
from schemas.report import ModelSummary
from service.spec import BuildRecord, BuiltModel, CompileSpec, digest_of, report_of
from service.work.workshop import ModelParcel, Workshop


def run_job(workshop: Workshop, spec: CompileSpec, compiler: str) -> tuple[BuiltModel, BuildRecord]:
    """The one way that the service compiles, on one machine or on many."""
    from engines.compiler import compile_model

    build = compile_model(
        spec.source, spec.options, workshop.blobs, workshop.toolchain, workshop.stage
    )
    model = _built_model(build.model_id, build.program, build.summary, build.blobs)
    resolved = build.resolved | {"compiler": compiler}
    return model, BuildRecord(
        id=digest_of(spec.key, model.id, resolved),
        model_id=model.id,
        resolved=resolved,
        needs=sorted(build.blobs_read - {spec.source.digest}),
        report=report_of(build.assignments, model.summary),
        gear_rows=b"\n".join(build.gear_assignments) if len(build.gear_assignments) > 1 else None,
    )


def import_model(workshop: Workshop, digest: str) -> tuple[BuiltModel, dict[str, str]]:
    """Also gives the Python ops that the model names, none of whose code has been read."""
    from engines.catalog.snapshot import python_ops
    from engines.model.program import decode_program, referenced_blobs
    from engines.model.views import summarize
    from engines.simulator.model_file import read_model_file

    stored = read_model_file(digest, workshop.blobs, workshop.toolchain.catalog)
    model_id, program = blake3(stored).hexdigest(), decode_program(stored)
    model = _built_model(model_id, stored, summarize(program, model_id), referenced_blobs(program))
    return model, python_ops(program.ops)


def export_model(workshop: Workshop, model: ModelParcel) -> Blob:
    from engines.simulator.model_file import write_model_file

    program = workshop.program(model)
    return workshop.save(write_model_file(program, workshop.weights, workshop.toolchain.catalog))


def summarize_gear(workshop: Workshop, model: ModelParcel, gear: int) -> ModelSummary:
    from engines.model.views import summarize

    return summarize(workshop.program(model), model.id, gear)


def plan_as_json(workshop: Workshop, model: ModelParcel, gear: int | None) -> bytes:
    from engines.model.views import describe_plan

    return describe_plan(workshop.program(model), gear).model_dump_json().encode()


def _built_model(
    model_id: str, program: bytes, summary: ModelSummary, blobs: Iterable[str]
) -> BuiltModel:
    as_json = summary.model_dump_json().encode()
    return BuiltModel(model_id, summary.name, summary.target, program, as_json, sorted(blobs))
