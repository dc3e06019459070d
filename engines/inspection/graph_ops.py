"""Checks the definition of an op by a graph, by lowering a call of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from engines.catalog.definitions import Definition, Entry, Package
from engines.catalog.prototypes import from_spec, mistakes, to_spec
from engines.catalog.snapshot import NEWEST_OPSET, OLDEST_OPSET
from engines.catalog.store import InvalidOp, OpConflict
from engines.importers.attributes import convert_attributes
from engines.importers.graph_ops import function_of
from engines.importers.lowering import Lowering
from engines.importers.scopes import Scope
from engines.importers.signatures import Signatures
from engines.inspection.plugins import replacement_mistake
from engines.ir.graph import Graph, Value
from engines.ir.inference import Inference
from engines.ir.prototype import Prototype
from engines.ir.source import AttributeRef, SourceFunction, SourceGraph, SourceNode
from engines.ir.types import UNKNOWN_RANK, TensorType
from engines.toolchain import Toolchain
from schemas.ops import GraphOp
from schemas.problems import Fault, Refusal, suggest
from schemas.tensors import DTYPE_NAMES

SAMPLE_ATTRIBUTES: Mapping[str, Any] = {
    "int": 1, "float": 1.0, "string": "", "bool": True, "type": "float32", "opaque": 1,
    "ints": (1,), "floats": (1.0,), "strings": ("",), "bools": (True,),
}  # fmt: skip
"""Stand in for the required attributes."""


def define(
    items: Sequence[tuple[str, GraphOp, list[str], Mapping[str, Entry]]],
) -> Iterator[Definition | Refusal]:
    """Each item is a name, its graph, the ops in that, and the custom ops that those need."""
    for item in items:
        try:
            yield _define(*item)
        except Refusal as refusal:
            yield refusal


def _define(name: str, graph: GraphOp, uses: list[str], needed: Mapping[str, Entry]) -> Definition:
    tools = Toolchain.builtin()
    if mistake := replacement_mistake(name, graph.replaces_builtin, tools.catalog):
        raise OpConflict.of("builtin_op", mistake)
    prototype = from_spec(name, graph)
    faults = [Fault(code="invalid_prototype", message=text) for text in mistakes(prototype)]
    if any(port.arity == "variadic" for port in (*prototype.inputs, *prototype.outputs)):
        message = (
            "A body names each of its tensors, so no port can be variadic. Write it in Python."
        )
        faults.append(Fault(code="invalid_prototype", message=message))
    if not OLDEST_OPSET <= graph.opset <= NEWEST_OPSET:
        message = f"The body has opset {graph.opset}; we read {OLDEST_OPSET} to {NEWEST_OPSET}."
        faults.append(Fault(code="unsupported_opset", message=message))
    function = function_of(graph, faults)
    faults += _attribute_faults(prototype, function)
    if faults:
        raise InvalidOp(*faults)

    definition = Definition(
        kind="graph",
        doc=graph.doc,
        prototype=to_spec(prototype),
        replaces_builtin=tools.catalog.is_builtin(name),
        graph=graph,
        uses=uses,
    )
    tools = tools.with_custom({**needed, **Package(definitions={name: definition}).entries()})
    trials = []
    for dtypes in _input_types(prototype):
        trials.append(_try_call(prototype, dtypes, tools))
        if not trials[-1]:
            return definition
    raise InvalidOp(*min(trials, key=len))


def _attribute_faults(prototype: Prototype, function: SourceFunction) -> Iterator[Fault]:
    defaults = {name: value for name, value in function.defaults.items() if value is not None}
    for code, message in convert_attributes(prototype, defaults, {}):
        if code == "invalid_attribute":
            yield Fault(code=code, message=f"A default is wrong. {message}")
    declared = [a.name for a in prototype.attributes] + [s.name for s in prototype.subgraphs]
    nodes = list(function.body.nodes)
    for node in nodes:
        nodes += [inner for body in node.subgraphs() for inner in body.nodes]
        for value in node.attrs.values():
            if isinstance(value, AttributeRef) and value.name not in declared:
                way_out = suggest(value.name, declared) or " List it under attributes."
                message = f"{prototype.name} has no attribute '{value.name}'.{way_out}"
                yield Fault(code="unknown_attribute", node=node.name, message=message)


def _input_types(prototype: Prototype) -> Iterator[list[str]]:
    """The body must take some of the types. The others are refused at the node that gives them."""
    choices = [
        DTYPE_NAMES if port.type == "any" else prototype.allowed(port) for port in prototype.inputs
    ]
    for turn in range(max(map(len, choices), default=1)):
        yield [allowed[turn % len(allowed)] for allowed in choices]
    if any(port.type == "any" for port in prototype.inputs):
        # An open type may have to be an index or a mask, where the others are floats.
        usual = ["float32" if "float32" in allowed else allowed[0] for allowed in choices]
        for other in "int64", "bool":
            for index, allowed in enumerate(choices):
                if other in allowed:
                    yield [*usual[:index], other, *usual[index + 1 :]]


def _try_call(prototype: Prototype, dtypes: Sequence[str], tools: Toolchain) -> list[Fault]:
    attrs = {a.name: SAMPLE_ATTRIBUTES.get(a.type) for a in prototype.attributes if a.required}
    attrs |= {slot.name: None for slot in prototype.subgraphs}
    inputs, outputs = ([p.name for p in ports] for ports in (prototype.inputs, prototype.outputs))
    call = SourceNode(prototype.name, prototype.name, inputs, [f"out:{o}" for o in outputs], attrs)
    faults: list[Fault] = []
    signatures, limits = Signatures(tools.catalog, {}), tools.limits
    lowering = Lowering(signatures, Inference(limits), limits, faults)
    scope = Scope(Graph(""), {})
    for name, dtype in zip(inputs, dtypes, strict=True):
        scope.values[name] = Value(name, TensorType(dtype, UNKNOWN_RANK))
    if None in attrs.values():
        # With no graph or tensor to pass, the nodes that refer to one are left for a compile.
        definition = tools.catalog.resolve(prototype.name, None)
        assert definition and definition.body
        body = definition.body.body
        scope.opsets, scope.depth, scope.prefix = definition.body.opsets, 1, f"{prototype.name}/"
        scope.arguments = {**definition.body.defaults, **attrs}
        lowering.lower(body, scope, lowering.order(body))
        faults = [fault for fault in faults if fault.code != "missing_attribute"]
    else:
        lowering.lower(SourceGraph("", [], {}, [call], []), scope, [0])
    # A stand-in may be a value that the body refuses, and the shapes are not known.
    stood_in = any(a.required for a in prototype.attributes)
    return [
        fault
        for fault in faults
        if fault.code != "shape_mismatch" or (fault.node == prototype.name and not stood_in)
    ]
