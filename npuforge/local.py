"""Compiling and running in this process, for the CLI when it has no service."""

import json
import mmap
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from engines.catalog.isolation import Isolation
from engines.catalog.store import OpStore
from engines.compiler import Toolchain, compile_model
from engines.diagnosis.subject import Subject
from engines.ir.containers import unbox
from engines.model.kernel_text import kernel_graph_text
from engines.model.program import decode_program
from engines.model.views import summarize
from engines.simulator.loaded import LoadedModel
from engines.simulator.model_file import read_model_file, write_model_file
from engines.timing.profile import describe_profile, encode_trace
from npuforge import sources
from npuforge.diagnosis import Answer, check_with_data
from npuforge.errors import Refused
from npuforge.model import BuiltModel, Run
from npuforge.tensors import Arrays
from npuforge.uploads import digest_of
from schemas.graph import Source
from schemas.problems import Refusal, UnknownBlob, validation_faults
from schemas.targets import Target
from service.descriptors import allow_many_open_files


@contextmanager
def refusing_as_a_service_would() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refused(refusal.problem().model_dump()) from None


def map_file(path: Path) -> memoryview:
    if not path.stat().st_size:
        return memoryview(path.read_bytes())
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class LocalCompiler:
    """Compiles, checks and sweeps as `Client` does. Its blobs are the user's own files."""

    def __init__(
        self,
        on_stage: Callable[[str], None] | None = None,
        plugins: Path | None = None,
        targets: Mapping[str, Target] | None = None,
    ) -> None:
        allow_many_open_files()
        store = OpStore(plugins, Isolation(start_method="fork"))
        for error in store.initialize().errors:
            print(f"The plug-in {error.file!r} was not loaded: {error.message!r}", file=sys.stderr)
        self.toolchain = Toolchain.builtin().with_custom(store.snapshot.entries)
        self.toolchain = replace(self.toolchain, targets=targets or self.toolchain.targets)
        self._on_stage = on_stage or (lambda stage: None)
        self._blobs: dict[str, memoryview] = {}
        self.built: dict[str, tuple[bytes, Subject | None]] = {}
        """Each model's program, and what it was compiled from."""

    def compile(self, source: sources.Source, /, **options: Any) -> "LocalModel":
        return sources.with_request(source, options, self.store, self._compile)

    def check(self, source: sources.Source, /, **options: Any) -> Answer:
        send_source = partial(sources.with_request, source, options, self.store)
        return check_with_data(send_source, self._check)

    def sweep(
        self, source: sources.Source, vary: dict[str, list[Any]], /, **options: Any
    ) -> list[Answer]:
        return sources.with_request(source, options, self.store, partial(self._sweep, vary))

    @refusing_as_a_service_would()
    def upload_model(self, path: str | os.PathLike[str]) -> "LocalModel":
        program = read_model_file(self.store(Path(path)), self.blobs, self.toolchain.catalog)
        model_id = digest_of(program)
        summary = summarize(decode_program(program), model_id).model_dump(mode="json")
        self.built.setdefault(model_id, (program, None))
        return LocalModel(self, program, {"model_id": model_id, "model": summary})

    def store(self, file: sources.File) -> str:
        digest = digest_of(file)
        self._blobs[digest] = memoryview(file) if isinstance(file, bytes) else map_file(file)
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
        self.built[build.model_id] = build.program, self._subject(request)
        return LocalModel(self, build.program, report)

    @refusing_as_a_service_would()
    def _check(self, request: dict[str, Any]) -> Answer:
        from engines.diagnosis.check import check

        return check(self._subject(request)).model_dump(mode="json")

    @refusing_as_a_service_would()
    def _sweep(self, vary: dict[str, list[Any]], request: dict[str, Any]) -> list[Answer]:
        from npuforge.local_diagnosis import sweep

        return [row.model_dump(mode="json") for row in sweep(self._subject(request), vary).rows]

    def _subject(self, request: dict[str, Any]) -> Subject:
        return Subject(source_of(request), request["options"], self.blobs, self.toolchain)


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
    def profile(self, gear: int | None = None) -> Answer:
        return describe_profile(decode_program(self._program), self.id, gear).model_dump()

    @refusing_as_a_service_would()
    def _trace(self, gear: int | None) -> bytes:
        return encode_trace(decode_program(self._program), gear)

    @refusing_as_a_service_would()
    def _diagnose(self, route: str, query: dict[str, Any], body: Answer | None = None) -> Answer:
        from npuforge.local_diagnosis import diagnose

        built, toolchain = self._compiler.built, self._compiler.toolchain
        answer = diagnose(built, toolchain, self.id, route, query | (body or {}))
        return answer.model_dump(mode="json")

    @refusing_as_a_service_would()
    def _simulate(self, inputs: Arrays) -> Run:
        blobs, catalog = self._compiler.blobs, self._compiler.toolchain.catalog
        result = LoadedModel(decode_program(self._program), blobs, catalog).run(inputs)
        outputs = {name: unbox(array) for name, array in result.outputs.items()}
        return Run(outputs, [], result.latency_us)

    def _file(self) -> Iterator[bytes | memoryview]:
        blobs, catalog = self._compiler.blobs, self._compiler.toolchain.catalog
        with refusing_as_a_service_would():
            yield from write_model_file(decode_program(self._program), blobs, catalog)

    def _onnx(
        self, options: dict[str, Any], data_file: str | None, data: bool
    ) -> Iterator[bytes | memoryview]:
        from engines.exporters.export import export_onnx
        from schemas.exports import ExportOptions

        blobs, catalog = self._compiler.blobs, self._compiler.toolchain.catalog
        with refusing_as_a_service_would():
            try:
                chosen = ExportOptions(**options)
            except ValidationError as error:
                raise Refusal(*validation_faults(error)) from None
            program, is_upload = decode_program(self._program), not self._compiler.built[self.id][1]
            file = export_onnx(program, blobs, catalog, chosen, is_upload=is_upload)
            yield from file.data() if data else file.chunks(data_file)
