"""Exports and conversions in this process."""

import json

import onnx

from engines.exporters.export import export_onnx
from engines.exporters.to_json import write_json
from engines.exporters.to_onnx import write_onnx
from engines.importers.importer import read_source
from schemas.exports import ExportOptions
from schemas.graph import Source
from tests.support import MemoryBlobs, as_onnx, toolchain


def export_file(built, **options):
    return export_onnx(built.program, built.blobs, built.tools.catalog, ExportOptions(**options))


def checked(file):
    content = b"".join(file.chunks(None))
    onnx.checker.check_model(content, full_check=True)
    return onnx.ModelProto.FromString(content)


def export(built, **options):
    """A ModelProto that has passed ONNX's checker, with its strict shape inference."""
    return checked(export_file(built, **options))


def _read(format, content):
    blobs, faults = MemoryBlobs(), []
    model = read_source(Source(format=format, digest=blobs.add(content)), blobs, faults)
    assert not faults
    return model


def to_json(model):
    return json.loads(b"".join(write_json(_read("onnx", as_onnx(model).SerializeToString()))))


def to_onnx(document):
    return checked(write_onnx(_read("json", json.dumps(document).encode()), toolchain().catalog))
