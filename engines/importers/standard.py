"""What ONNX itself offers for an op that has no class: a function body, or its reference kernel."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from engines.importers.onnx_reader import OnnxReader
from engines.importers.onnx_types import read_type, write_type
from engines.ir.dtypes import ONNX_NUMBERS
from engines.ir.graph import Value
from engines.ir.op import TensorAttribute
from engines.ir.prototype import Prototype
from engines.ir.source import SourceFunction, SourceGraph, SourceInput, SourceNode
from engines.ir.types import UNKNOWN_RANK, ShapeError, TensorType
from engines.ops.reference import Reference

_ONNX_ERRORS = (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError)
_OUTER = "outer:"


def node_proto(
    schema: OpSchema,
    prototype: Prototype,
    node: SourceNode,
    attrs: Mapping[str, Any],
    subgraphs: Mapping[str, SourceGraph],
) -> onnx.NodeProto:
    """The node with its converted attributes, and tensors named after their positions."""
    inputs = [name and f"in{index}" for index, name in enumerate(node.inputs)]
    outputs = [name and f"out{index}" for index, name in enumerate(node.outputs)]
    proto = onnx.helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    for attribute in prototype.attributes:
        if (value := attrs.get(attribute.name)) is not None:
            if attribute.type == "type":
                value = ONNX_NUMBERS[value]
            elif isinstance(value, TensorAttribute):
                value = onnx.numpy_helper.from_array(value.array)
            kind: Any = int(schema.attributes[attribute.name].type)  # type: ignore[call-overload]
            try:
                made = onnx.helper.make_attribute(attribute.name, value, attr_type=kind)
            except (TypeError, ValueError) as error:
                raise ShapeError(f"its attribute '{attribute.name}' is wrong ({error})") from error
            proto.attribute.append(made)
    for name, graph in subgraphs.items():
        proto.attribute.append(onnx.helper.make_attribute(name, _call_of(name, graph)))
    return proto


def _call_of(slot: str, graph: SourceGraph) -> onnx.GraphProto:
    """Stands for a subgraph while ONNX builds a function body: a Case of that one branch."""
    ports = [f"{slot}:in{index}" for index in range(len(graph.inputs))]
    results = [f"{slot}:out{index}" for index in range(len(graph.outputs))]
    outer = [_OUTER + name for name in graph.free_names]
    first = onnx.helper.make_node("Constant", [], [f"{slot}:first"], value_int=0)
    call = onnx.helper.make_node("Case", [*first.output, *ports, *outer], results)
    call.attribute.add(name="branches", ref_attr_name=slot, type=onnx.AttributeProto.GRAPHS)
    inputs, outputs = ([onnx.ValueInfoProto(name=n) for n in names] for names in (ports, results))
    return onnx.helper.make_graph([first, call], slot, inputs, outputs)


def with_subgraphs(
    function: SourceFunction, subgraphs: Mapping[str, SourceGraph], outer: Sequence[str]
) -> SourceFunction:
    """A function sees no outer scope, so what its subgraphs read there becomes its last inputs."""

    def taking(graph: SourceGraph, names: Iterable[str]) -> SourceGraph:
        return replace(graph, inputs=[*graph.inputs, *map(SourceInput, names)])

    branches = {slot: (taking(graph, graph.free_names),) for slot, graph in subgraphs.items()}
    body = taking(function.body, (_OUTER + name for name in outer))
    return SourceFunction(body, function.opsets, {**function.defaults, **branches})


def function_body(
    schema: Any, proto: onnx.NodeProto, inputs: Sequence[Value | None], opset: int
) -> SourceFunction | None:
    """The body that ONNX defines for this node, if it does."""
    versions = schema.all_function_opset_versions
    if not versions:
        return None
    version = max((v for v in versions if v <= opset), default=min(versions))
    if schema.has_context_dependent_function:
        types = [write_type(v.type).SerializeToString() if v else b"" for v in inputs]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, proto.SerializeToString(), types
            )
        except _ONNX_ERRORS:
            return None
    else:
        data = schema.get_function_with_opset_version(version)
    body = onnx.FunctionProto.FromString(data)
    if not body.node:
        return None
    body.attribute_proto.extend(
        a.default_value for a in schema.attributes.values() if a.default_value.type
    )
    given = {attribute.name for attribute in proto.attribute}
    defaults = [attribute for attribute in body.attribute_proto if attribute.name not in given]
    del body.attribute_proto[:]
    body.attribute_proto.extend([*defaults, *proto.attribute])
    return OnnxReader([]).function(body)


def reference_op(
    schema: OpSchema,
    proto: onnx.NodeProto,
    inputs: Sequence[Value | None],
    opsets: Mapping[str, int],
) -> Reference:
    """Raises ShapeError where ONNX's own inference refuses the node."""
    if any(attribute.type == onnx.AttributeProto.GRAPH for attribute in proto.attribute):
        raise ShapeError("its subgraph cannot be planned, and no kernel takes it whole")
    opsets = {schema.domain: schema.since_version, **opsets}
    present = {f"in{index}": value for index, value in enumerate(inputs) if value}
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema,
            proto,
            {name: write_type(value.type) for name, value in present.items()},
            {n: onnx.numpy_helper.from_array(v.array()) for n, v in present.items() if v.known},
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
        )
    except (*_ONNX_ERRORS, onnx.checker.ValidationError) as error:
        raise ShapeError(str(error)) from error
    # Absent outputs get names, so that results keep their positions.
    types = [read_type(inferred[name]) if name in inferred else None for name in proto.output]
    proto.output[:] = [f"out{index}" for index in range(len(types))]
    first = next((value.dtype for value in present.values()), "float32")
    outputs = tuple((type or TensorType(first, UNKNOWN_RANK))[:2] for type in types)
    op = Reference(proto.SerializeToString(), tuple(sorted(opsets.items())), outputs)
    op.require_kernel()
    return op
