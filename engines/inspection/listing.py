"""The built-in ops and the engines, described from the same declarations that placement uses."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec
import onnx

from engines.backends.engine import Engine
from engines.catalog.definitions import ENGINE_PREFIX, Entry
from engines.catalog.prototypes import data_types, to_spec
from engines.catalog.snapshot import NEWEST_OPSET, Catalog, OpDefinition
from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ir.prototype import Port
from engines.ir.types import ShapeError, TensorType
from engines.ops.reference import Reference
from engines.toolchain import Toolchain
from schemas.ops import EngineInfo, EngineList, KernelInfo, LibraryInfo, OpDetail
from schemas.problems import Refusal
from schemas.targets import Target

_USUAL_TYPES = ("float16", "float32", "int8", "int64")


def summary_of(doc: str | None) -> str:
    return " ".join((doc or "").partition("\n\n")[0].split())


def function_name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def describe(
    items: Sequence[tuple[Mapping[str, Entry], Mapping[str, Target]]],
) -> Iterator[tuple[list[OpDetail], EngineList] | Refusal]:
    """Each item holds the plug-in engines and the targets."""
    for engines, targets in items:
        catalog = Toolchain.builtin().with_custom(engines).catalog
        try:
            yield list_builtins(catalog, targets), list_engines(catalog, engines)
        except Refusal as refusal:
            yield refusal


def list_builtins(catalog: Catalog, targets: Mapping[str, Target]) -> list[OpDetail]:
    engines = sorted(catalog.engines.values(), key=lambda engine: engine.rank)
    definitions = (catalog.resolve(name, NEWEST_OPSET) for name in catalog.builtin_names())
    described = [(each, _describe_op(each, engines, targets)) for each in definitions if each]
    return [op for each, op in described if op.kind != "reference" or _has_reference(each.schema)]


def _has_reference(schema: Any) -> bool:
    """ONNX defines a few ops that it has no kernel for."""
    node = onnx.helper.make_node(schema.name, ["in0"], ["out0"], domain=schema.domain)
    probe = Reference(node.SerializeToString(), ((schema.domain, schema.since_version),), ())
    try:
        probe.require_kernel()
    except ShapeError as error:
        # With any other cause it found the kernel, which misses its attributes.
        return not isinstance(error.__cause__, NotImplementedError)
    return True


def list_engines(catalog: Catalog, entries: Mapping[str, Entry]) -> EngineList:
    engines = []
    for engine in sorted(catalog.engines.values(), key=lambda engine: engine.rank):
        entry, builder = entries.get(ENGINE_PREFIX + engine.name), engine.builder
        engines.append(
            EngineInfo(
                name=engine.name,
                kernel_lib=builder.library if builder else None,
                builder=entry.definition.function
                if entry
                else (function_name(builder.cost) if builder else None),
                compute_cost=engine.rank,
                process_engine=engine.process_engine,
                constraints=[_general(each.sentence) for each in engine.constraints],
                version=entry.version if entry else None,
                file=entry.file if entry else None,
            )
        )
    libraries = [
        LibraryInfo(
            name=each.name, doc=each.doc, ops=sorted(filter(catalog.is_builtin, each.kinds))
        )
        for each in catalog.libraries
    ]
    return EngineList(engines=engines, libraries=libraries)


def _general(sentence: str) -> str:
    for unit in "cube", "vector":
        sentence = sentence.replace(f"{{{unit}_types}}", f"the target's {unit} types")
    return sentence


def _describe_op(
    definition: OpDefinition, engines: Sequence[Engine], targets: Mapping[str, Target]
) -> OpDetail:
    schema: Any = definition.schema
    expands = not definition.kind and bool(schema.all_function_opset_versions)
    kind, types = definition.kind or Reference, data_types(definition.prototype)
    is_constant = definition.prototype.name == "Constant"
    if is_constant:
        local = KernelInfo(engine="local", kernel_lib="local", compute_cost=-1)
        kernels = [local.model_copy(update={"types": dict.fromkeys(targets, types)})]
    else:
        able = [] if expands else [engine for engine in engines if engine.has_kernel(kind)]
        kernels = [_describe_kernel(definition, kind, engine, targets) for engine in able]
    own = definition.kind or is_constant
    return OpDetail(
        name=definition.prototype.name,
        kind="builtin" if own else "function" if expands else "reference",
        library=definition.library.name if definition.library else "basic" if own else "onnx",
        doc=summary_of(vars(kind).get("__doc__")) if definition.kind else "",
        types=types,
        kernels=[kernel for kernel in kernels if any(kernel.types.values())],
        prototype=to_spec(definition.prototype),
    )


def _describe_kernel(
    definition: OpDefinition, kind: type[Op], engine: Engine, targets: Mapping[str, Target]
) -> KernelInfo:
    constraints = [each for each in engine.constraints if each.applies_to(kind)]
    types = data_types(definition.prototype)
    taken = dict.fromkeys(targets, types)
    if constraints and engine.builder:
        nodes = [_typical_node(definition, kind, dtype) for dtype in types]
        for name, target in targets.items():
            taken[name] = [
                t for t, n in zip(types, nodes, strict=True) if _takes(engine, n, target)
            ]
    source = PurePath(inspect.getfile(kind))
    return KernelInfo(
        engine=engine.name,
        kernel_lib=engine.builder.library if engine.builder else engine.name,
        compute_cost=engine.rank,
        flag_partial=bool(constraints),
        flag_async=engine.process_engine == "NPU" and engine.builder is not None,
        file="/".join(source.parts[-kind.__module__.count(".") - 1 :]),
        function=kind.__name__,
        constraints=[_general(each.sentence) for each in constraints],
        types=taken,
    )


def _typical_node(definition: OpDefinition, kind: type[Op], dtype: str) -> Node:
    """A node whose data has this type, to put before an engine's constraints."""
    prototype = definition.prototype

    def value(port: Port) -> Value:
        allowed = prototype.allowed(port)
        fitting = [t for t in (dtype, *_USUAL_TYPES) if t in allowed or allowed == ("any",)]
        return Value(port.name, TensorType((fitting or allowed)[0], (16, 16, 16, 16)))

    required = {field.name: 1 for field in msgspec.structs.fields(kind) if field.required}
    inputs = [None if port.arity == "optional" else value(port) for port in prototype.inputs]
    node = Node(prototype.name, kind(**required), inputs)
    node.outputs = [value(prototype.outputs[0])]
    return node


def _takes(engine: Engine, node: Node, target: Target) -> bool:
    # A plug-in's constraint may fail on a made-up node. It is asked again about real ones.
    with suppress(Refusal):
        return not engine.refusals(node, target)
    return True
