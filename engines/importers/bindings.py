"""Gives a graph's inputs their sizes, from the options."""

import json
from collections.abc import Mapping, Sequence

from engines.ir.source import SourceGraph, SourceInput
from engines.ir.types import RUN_TIME, UNKNOWN_RANK, Shape, TensorType
from schemas.options import Options
from schemas.problems import Fault, strangers

Binding = dict[str, int | list[int]]
"""Sizes by the name of a dimension, and shapes by the name of an input."""


def bind_inputs(
    graph: SourceGraph,
    inputs: Sequence[SourceInput],
    options: Options,
    gear: Binding,
    faults: list[Fault],
) -> list[TensorType]:
    """The types of `inputs`. A size that is missing is reported, and left for run time."""
    dims = options.dims | {k: v for k, v in gear.items() if isinstance(v, int)}
    shapes = options.shapes | {k: v for k, v in gear.items() if isinstance(v, list)}
    _check_names(graph, dims, shapes, faults)
    for port in inputs:
        if port.name in shapes:
            _learn(port, shapes[port.name], dims, faults)
    types = []
    unbound: dict[str, dict[str, object]] = {"dims": {}, "shapes": {}}
    for port in inputs:
        default = graph.constants.get(port.name)
        shape = tuple(shapes[port.name]) if port.name in shapes else _declared(port, dims)
        type = TensorType(port.dtype or "float32", shape)
        if default and not type.static:
            type = type._replace(shape=default.type.shape)
        if default and default.type != type:
            message = f"The input '{port.name}' is {type}, but its default is {default.type}."
            faults.append(Fault(code="type_mismatch", message=message))
        if port.dtype is None:
            message = f"The input '{port.name}' has no type that we know."
            faults.append(Fault(code="type_mismatch", message=message))
        if not type.static:
            _note_unbound(port, shape, unbound)
        types.append(type)
    if paste := {option: values for option, values in unbound.items() if values}:
        what = [f"the dimension '{name}'" for name in unbound["dims"]]
        what += [f"the shape of '{name}'" for name in unbound["shapes"]]
        message = (
            f"No size is given for {', '.join(what)}. Add the option "
            f"{json.dumps(paste, ensure_ascii=False)}, with the sizes that you need."
        )
        faults.append(Fault(code="unbound_dimension", message=message))
    return types


def _declared(port: SourceInput, dims: Mapping[str, int]) -> Shape:
    if port.shape is None:
        return UNKNOWN_RANK
    sizes = (dims.get(dim) if isinstance(dim, str) else dim for dim in port.shape)
    return tuple(RUN_TIME if size is None or size < 0 else size for size in sizes)


def _note_unbound(port: SourceInput, shape: Shape, unbound: dict[str, dict[str, object]]) -> None:
    missing = [dim for dim, size in zip(port.shape or [None], shape, strict=True) if size < 0]
    if all(isinstance(dim, str) for dim in missing):
        unbound["dims"].update(dict.fromkeys(map(str, missing), 1))
    else:
        unbound["shapes"][port.name] = [1 if size < 0 else size for size in shape]


def _learn(port: SourceInput, shape: list[int], dims: dict[str, int], faults: list[Fault]) -> None:
    """Check a whole shape against the declared one, and bind the dimensions that it names."""
    if port.shape is None:
        return
    fits = len(shape) == len(port.shape)
    for dim, size in zip(port.shape, shape, strict=False):
        if isinstance(dim, int) and dim >= 0:
            fits = fits and dim == size
        elif isinstance(dim, str) and dim.isidentifier():
            fits = fits and dims.setdefault(dim, size) == size
    if not fits:
        declared = [f"{dim}={dims[dim]}" if dim in dims else dim for dim in port.shape]
        message = f"The input '{port.name}' is declared as {declared}, which {shape} does not fit."
        faults.append(Fault(code="shape_mismatch", message=message))


def _check_names(
    graph: SourceGraph,
    dims: Mapping[str, int],
    shapes: Mapping[str, list[int]],
    faults: list[Fault],
) -> None:
    named = [dim for port in graph.inputs for dim in port.shape or () if isinstance(dim, str)]
    inputs = [port.name for port in graph.inputs]
    for what, given, known in ("dimension", dims, named), ("input", shapes, inputs):
        for name, nearest in strangers(given, known):
            listed = ", ".join(dict.fromkeys(known)) or "none"
            way_out = nearest or f" It has {listed}."
            message = f"The graph has no {what} '{name}'.{way_out}"
            faults.append(Fault(code=f"unknown_{what}", message=message))
