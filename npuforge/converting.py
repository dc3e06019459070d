"""Converting a file between ONNX and graph JSON, in this process."""

from pathlib import Path
from typing import Any

import onnx

from engines.exporters.onnx_file import OnnxFile
from engines.exporters.to_json import write_json
from engines.exporters.to_onnx import write_onnx
from engines.importers.importer import read_source
from engines.ir.source import SourceModel
from npuforge import sources
from npuforge.local import LocalCompiler, refusing_as_a_service_would, source_of
from npuforge.model import write_file, write_onnx_files
from schemas.problems import Fault, InvalidGraph


@refusing_as_a_service_would()
def convert_file(source: Path, output: Path, external_data: bool) -> tuple[list[Path], str | None]:
    """The files that were written, and why other tools might refuse them."""
    local = LocalCompiler()

    @refusing_as_a_service_would()
    def read(request: dict[str, Any]) -> SourceModel:
        faults: list[Fault] = []
        model = read_source(source_of(request), local.blobs, faults)
        if faults:
            raise InvalidGraph(*faults)
        return model

    model = sources.with_request(source, {}, local.store, read)
    if output.suffix.lower() == ".json":
        write_file(output, write_json(model))
        return [output], None
    file = write_onnx(model, local.toolchain.catalog)

    def chunks(data_file: str | None, data: bool) -> Any:
        with refusing_as_a_service_would():
            yield from file.data() if data else file.chunks(data_file)

    return write_onnx_files(output, chunks, external_data), _complaint(file)


def _complaint(file: OnnxFile) -> str | None:
    if untyped := [port.name for port in file.model.graph.output if not port.type.ByteSize()]:
        return f"'{untyped[0]}' has no type. `npuforge check` says which op is in the way."
    try:
        onnx.checker.check_model(file.outline(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return "ONNX's checker says: " + " ".join(str(error).split())
    return None
