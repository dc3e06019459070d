"""The work of reading and writing a built model as a file."""

from blake3 import blake3

from schemas.exports import ExportRequest
from schemas.library import Blob
from schemas.problems import InvalidModel
from service.spec import BuiltModel
from service.work.compiling import built_model
from service.work.workshop import ModelParcel, Workshop


def import_model(workshop: Workshop, digest: str) -> tuple[BuiltModel, dict[str, str]]:
    """Also gives the Python ops that the model names, none of whose code has been read."""
    from engines.catalog.snapshot import python_ops
    from engines.model.program import decode_program, referenced_blobs
    from engines.model.views import summarize
    from engines.simulator.model_file import read_model_file

    stored = read_model_file(digest, workshop.blobs, workshop.toolchain.catalog)
    model_id, program = blake3(stored).hexdigest(), decode_program(stored)
    arena = max((plan.arena_bytes for gear in program.gears for plan in gear.plans()), default=0)
    if arena > (limit := workshop.environment.limits.max_arena_bytes):
        message = (
            f"The model needs an arena of {arena:,} bytes, and the limit is {limit:,} "
            "(--max-arena-bytes)."
        )
        raise InvalidModel.of("too_large", message)
    model = built_model(model_id, stored, summarize(program, model_id), referenced_blobs(program))
    return model, python_ops(program.ops)


def export_model(workshop: Workshop, model: ModelParcel) -> Blob:
    from engines.simulator.model_file import write_model_file

    program = workshop.program(model)
    return workshop.save(write_model_file(program, workshop.weights, workshop.toolchain.catalog))


def save_onnx(
    workshop: Workshop, model: ModelParcel, request: ExportRequest, data: bool, is_upload: bool
) -> Blob:
    from engines.exporters.export import export_onnx

    program, catalog = workshop.program(model), workshop.toolchain.catalog
    file = export_onnx(program, workshop.weights, catalog, request, is_upload=is_upload)
    return workshop.save(file.data() if data else file.chunks(request.data_file))
