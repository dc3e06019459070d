"""Compiling and running in this process, for the CLI when it has no service."""

import json
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engines.catalog.isolation import Isolation
from engines.catalog.store import OpStore
from engines.compiler import Toolchain, compile_model
from engines.model.kernel_text import kernel_graph_text
from engines.model.program import decode_program
from engines.model.views import summarize
from engines.simulator.loaded import LoadedModel
from engines.simulator.model_file import read_model_file, write_model_file
from npuforge import sources
from npuforge.errors import Refused
from npuforge.model import BuiltModel, Run
from npuforge.tensors import Arrays
from npuforge.uploads import digest_of
from schemas.graph import Source
from schemas.problems import Refusal, UnknownBlob


@contextmanager
def refusing_as_a_service_would() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refused(refusal.problem().model_dump()) from None


class LocalCompiler:
    """Has `compile` and `upload_model` as `Client` has. Its blobs are the user's own files."""

    def __init__(
        self, on_stage: Callable[[str], None] | None = None, plugins: Path | None = None
    ) -> None:
        store = OpStore(plugins, Isolation(start_method="fork"))
        for error in store.initialize().errors:
            print(f"The plug-in {error.file!r} was not loaded: {error.message!r}", file=sys.stderr)
        self.toolchain = Toolchain.builtin().with_custom(store.snapshot.entries)
        self._on_stage = on_stage or (lambda stage: None)
        self._blobs: dict[str, memoryview] = {}

    def compile(self, source: sources.Source, /, **options: Any) -> "LocalModel":
        return sources.with_request(source, options, self.store, self._compile)

    @refusing_as_a_service_would()
    def upload_model(self, path: str | os.PathLike[str]) -> "LocalModel":
        program = read_model_file(self.store(Path(path)), self.blobs, self.toolchain.catalog)
        model_id = digest_of(program)
        summary = summarize(decode_program(program), model_id).model_dump(mode="json")
        return LocalModel(self, program, {"model_id": model_id, "model": summary})

    def store(self, file: sources.File) -> str:
        digest = digest_of(file)
        if isinstance(file, bytes) or not file.stat().st_size:
            self._blobs[digest] = memoryview(file if isinstance(file, bytes) else b"")
        else:
            with file.open("rb") as opened:
                mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            self._blobs[digest] = memoryview(mapped)
        return digest

    def blobs(self, digest: str) -> memoryview:
        if digest not in self._blobs:
            message = f"The graph names the blob {digest}, and blobs live on a service. Add --url."
            raise UnknownBlob.of("unknown_blob", message)
        return self._blobs[digest]

    @refusing_as_a_service_would()
    def _compile(self, request: dict[str, Any]) -> "LocalModel":
        build = compile_model(
            source_of(request), request["options"], self.blobs, self.toolchain, self._on_stage
        )
        report = {
            "model_id": build.model_id,
            "cached": False,
            "assignments": json.loads(build.assignments),
            "model": build.summary.model_dump(mode="json"),
        }
        return LocalModel(self, build.program, report)


def source_of(request: dict[str, Any]) -> Source:
    return Source(
        format="onnx" if "onnx" in request else "json",
        digest=request.get("onnx") or request["graph"],
        external_data=request.get("external_data", {}),
    )


class LocalModel(BuiltModel):
    def __init__(self, compiler: LocalCompiler, program: bytes, report: dict[str, Any]) -> None:
        super().__init__(report)
        self._compiler = compiler
        self._program = program

    @refusing_as_a_service_would()
    def kernels(self, gear: int | None = None) -> str:
        return kernel_graph_text(decode_program(self._program), gear)

    @refusing_as_a_service_would()
    def _simulate(self, inputs: Arrays) -> Run:
        blobs, catalog = self._compiler.blobs, self._compiler.toolchain.catalog
        result = LoadedModel(decode_program(self._program), blobs, catalog).run(inputs)
        return Run(result.outputs, [], result.latency_us)

    def _file(self) -> Iterator[bytes | memoryview]:
        blobs, catalog = self._compiler.blobs, self._compiler.toolchain.catalog
        with refusing_as_a_service_would():
            yield from write_model_file(decode_program(self._program), blobs, catalog)
