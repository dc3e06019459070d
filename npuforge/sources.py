"""What users hand over to be compiled, and the data files that go with it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar, runtime_checkable

from npuforge.documents import to_json
from npuforge.errors import Refused

T = TypeVar("T")
File = Path | bytes


@runtime_checkable
class OnnxModel(Protocol):
    def SerializeToString(self) -> bytes: ...


Source = str | os.PathLike[str] | bytes | Mapping[str, Any] | OnnxModel
"""The path of an ONNX or .json file, ONNX's bytes or ModelProto, or a graph as a dict."""


def with_request(
    source: Source,
    options: Mapping[str, Any],
    store: Callable[[File], str],
    send: Callable[[dict[str, Any]], T],
) -> T:
    """Store a source, and `send` the request that names it by digest.

    A model is never parsed here. If it has external data, the refusal says which files to add.
    """
    kind, file = _classify(source)
    request: dict[str, Any] = {kind: store(file), "options": options}
    try:
        return send(request)
    except Refused as refusal:
        wanted = {f["location"] for f in refusal.errors if f["code"] == "missing_external_data"}
        if not wanted or not isinstance(file, Path):
            raise
    paths = {location: data_file(file, location) for location in sorted(wanted)}
    if missing := [location for location, path in paths.items() if path is None]:
        raise Refused(missing_data(file, missing))
    request["external_data"] = {location: store(path) for location, path in paths.items() if path}
    return send(request)


def _classify(source: Source) -> tuple[str, File]:
    if isinstance(source, Mapping):
        return "graph", to_json(dict(source))
    if isinstance(source, bytes):
        return "onnx", source
    if isinstance(source, OnnxModel):
        return "onnx", source.SerializeToString()
    path = Path(source)
    kind = "graph" if is_graph_json(path) else "onnx"
    # A pipe can be read only once, and has no size.
    return kind, path if path.is_file() else path.read_bytes()


def is_graph_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def data_file(model: Path, location: str) -> Path | None:
    """A model from a stranger must not make us upload whatever file it names."""
    if Path(location).is_absolute() or ".." in Path(location).parts or "\0" in location:
        return None
    path = Path(os.path.realpath(model.parent / location))
    # In a model hub's cache, the model and its data are links to files that lie side by side.
    is_inside = path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent
    return path if is_inside and os.path.isfile(path) else None


def missing_data(model: Path, locations: list[str]) -> dict[str, Any]:
    faults = [
        {
            "code": "missing_external_data",
            "location": location,
            "message": f"The model keeps weights in '{location}', which is not a file inside "
            f"its folder, {model.absolute().parent}.",
        }
        for location in locations
    ]
    return {"title": "The model's data files are missing", "status": 422, "errors": faults}
