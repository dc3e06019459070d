"""The work of writing a built model as ONNX."""

from schemas.exports import ExportRequest
from schemas.library import Blob
from service.work.workshop import ModelParcel, Workshop


def save_onnx(workshop: Workshop, model: ModelParcel, request: ExportRequest, data: bool) -> Blob:
    from engines.exporters.export import export_onnx

    program, catalog = workshop.program(model), workshop.toolchain.catalog
    file = export_onnx(program, workshop.weights, catalog, request)
    return workshop.save(file.data() if data else file.chunks(request.data_file))
