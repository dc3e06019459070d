"""Custom ops that are defined by a graph, which the lowering inlines."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from engines.catalog.packages import Packages, Reader, Watch
from engines.importers.json_reader import JsonReader
from engines.ir.graph import Value
from engines.ir.prototype import Prototype, port_at
from engines.ir.source import SourceFunction, SourceGraph, SourceInput, SourceNode
from engines.ir.types import ShapeError
from schemas.graph import Subgraph
from schemas.ops import GraphOp
from schemas.problems import Fault


def open_packages(read: Reader, watch: Watch = nullcontext) -> Packages:
    return Packages(read, lambda graph: function_of(graph, []), watch)


def function_of(graph: GraphOp, faults: list[Fault]) -> SourceFunction:
    reader = JsonReader(_no_blobs, faults)
    body = Subgraph(
        inputs=[port.name for port in graph.inputs],
        constants=graph.constants,
        nodes=graph.body,
        outputs=[port.name for port in graph.outputs],
    )
    defaults = {
        attribute.name: reader.attribute("", attribute.name, attribute.default, 0)
        for attribute in graph.attributes
        if attribute.default is not None
    }
    return SourceFunction(reader.graph(body), {"": graph.opset}, defaults)


def _no_blobs(digest: str) -> memoryview:
    raise ValueError("an op holds its own values, so give them as data or base64")


def without_custom_pin(node: SourceNode) -> SourceNode:
    """The op is listed under `custom`, so that pin is met. Its body runs on the other engines."""
    if node.hints.engine != "custom":
        return node
    return replace(node, hints=node.hints._replace(engine=None))


def closed_over(
    function: SourceFunction, attrs: Mapping[str, Any]
) -> tuple[SourceFunction, Mapping[str, Any], list[str]]:
    """A subgraph that is passed to an op reads its caller's tensors, never the body's.

    Gives the function with those tensors as further inputs, its arguments, and the tensors' names.
    """
    outer: dict[str, str] = {}

    def close(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(close, value))
        if not isinstance(value, SourceGraph):
            return value
        reads = [
            SourceNode(name, "Identity", [outer.setdefault(name, f"caller:{name}")], [name], {})
            for name in value.free_names
        ]
        return replace(value, nodes=[*reads, *value.nodes])

    arguments = {name: close(value) for name, value in attrs.items()}
    if outer:
        inputs = [*function.body.inputs, *map(SourceInput, outer.values())]
        function = replace(function, body=replace(function.body, inputs=inputs))
    return function, arguments, list(outer)


def check_results(
    prototype: Prototype,
    attrs: Mapping[str, Any],
    inputs: Sequence[Value | None],
    results: Sequence[Value | None],
) -> None:
    """Raise ShapeError where the body gives another type than the prototype promises."""
    try:
        promised = prototype.output_types(
            [v.dtype if v else None for v in inputs], attrs, len(results)
        )
    except ValueError as error:
        raise ShapeError(str(error)) from error
    for index, (value, dtype) in enumerate(zip(results, promised, strict=True)):
        port = port_at(prototype.outputs, index)
        allowed = (dtype,) if dtype else prototype.types.get(port.type)
        if value and allowed and value.dtype not in allowed:
            raise ShapeError(
                f"its body gives {value.dtype} for '{port.name}', which is declared as "
                f"{' or '.join(allowed)}"
            )
