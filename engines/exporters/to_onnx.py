"""A source model as ONNX, node for node."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import onnx
from onnx import AttributeProto, helper
from pydantic import ValidationError

from engines.catalog.snapshot import NEWEST_OPSET, Catalog
from engines.exporters.export import Names
from engines.exporters.onnx_file import OnnxFile, is_large, new_model, tensor_proto
from engines.exporters.operators import ATTRIBUTE_TYPES, make_attribute
from engines.importers.attributes import CONVERTERS
from engines.importers.importer import Importer
from engines.importers.onnx_reader import HINT_KEYS, OPTIONS_KEY
from engines.importers.onnx_types import write_type
from engines.importers.ordering import order_nodes
from engines.ir.constants import Constant
from engines.ir.containers import is_container
from engines.ir.dtypes import ONNX_NUMBERS
from engines.ir.source import AttributeRef, SourceGraph, SourceInput, SourceModel, SourceNode
from engines.ir.types import TensorType
from schemas.limits import Limits
from schemas.options import Options
from schemas.problems import Fault, InvalidGraph, validation_faults

_GRAPH_TYPES = {"graph": AttributeProto.GRAPH, "graphs": AttributeProto.GRAPHS}
_MAY_BE_SOUND = ("unknown_op", "unknown_engine", "unbound_dimension", "shape_mismatch")
"""Faults that plug-ins, or other sizes than those guessed, would mend."""
_NEWEST_OPSETS = {"": NEWEST_OPSET, "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}


def write_onnx(model: SourceModel, catalog: Catalog) -> OnnxFile:
    """Raises InvalidGraph for what ONNX cannot hold: a cycle, or an attribute of a wrong type."""
    writer = _Writer(model, catalog)
    weights = {name: c for name, c in model.graph.constants.items() if c and is_large(c)}
    small = {name: c for name, c in model.graph.constants.items() if name not in weights}
    graph = writer.graph(replace(model.graph, constants=small), model.opsets, main=True)
    functions = [writer.function(name) for name in model.functions]
    if writer.faults:
        raise InvalidGraph(*writer.faults)
    proto = new_model(writer.opsets)
    proto.graph.CopyFrom(graph)
    for function, source in zip(functions, model.functions.values(), strict=True):
        imports = {**writer.opsets, **source.opsets}
        function.opset_import.extend(helper.make_opsetid(*entry) for entry in imports.items())
    proto.functions.extend(functions)
    if model.options or writer.wrote_hints:
        proto.metadata_props.add(key=OPTIONS_KEY, value=json.dumps(model.options))
    file = OnnxFile(proto, weights)
    file.type_outputs(lambda: _our_types(model, catalog))
    return file


def _our_types(model: SourceModel, catalog: Catalog) -> dict[str, TensorType]:
    """Of the outputs, at the sizes in the options, or else at sizes of 1."""
    sizes = {key: model.options[key] for key in ("dims", "shapes") if key in model.options}
    try:
        options = Options.model_validate(sizes)
    except ValidationError as error:
        raise InvalidGraph(*validation_faults(error, "invalid_option")) from None
    ones: dict[str, Any] = {
        port.name: [d if isinstance(d, int) and d >= 0 else options.dims.get(str(d), 1) for d in s]
        for port in model.graph.inputs
        if (s := port.shape) is not None
        and port.name not in {*options.shapes, *model.graph.constants}
    }
    faults: list[Fault] = []
    graph = Importer(model, options, catalog, Limits(), faults).graph(ones)
    if certain := [fault for fault in faults if fault.code not in _MAY_BE_SOUND]:
        raise InvalidGraph(*certain)
    return {name: v.type for name, v in zip(graph.output_names, graph.outputs, strict=False)}


class _Writer:
    def __init__(self, model: SourceModel, catalog: Catalog) -> None:
        self.faults: list[Fault] = []
        self.opsets = {**model.opsets}
        self.wrote_hints = False
        self._model = model
        self._catalog = catalog
        self._copy_names = Names()

    def graph(
        self, graph: SourceGraph, opsets: Mapping[str, int], main: bool = False
    ) -> onnx.GraphProto:
        proto = onnx.GraphProto(name=graph.name or "graph", input=map(_port, graph.inputs))
        proto.initializer.extend(tensor_proto(n, c) for n, c in graph.constants.items() if c)
        names, order = Names(), order_nodes(graph, self.faults)
        for node in (graph.nodes[index] for index in order):
            proto.node.append(self._node(node, names.fresh(node.name), opsets))
        for name in graph.outputs:
            if not main and name in graph.free_names:
                # A subgraph may not hand on an outer tensor as it is.
                outer, name = name, self._copy_names.fresh(f"{name}:{graph.name}")
                proto.node.append(helper.make_node("Identity", [outer], [name]))
            proto.output.add(name=name)
        return proto

    def function(self, name: str) -> onnx.FunctionProto:
        function = self._model.functions[name]
        opsets = {**self._model.opsets, **function.opsets}
        body = self.graph(function.body, opsets)
        domain, bare, overload = _parts(name)
        self.opsets.setdefault(domain, 1)
        nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in body.initializer]
        proto = onnx.FunctionProto(
            domain=domain,
            name=bare,
            overload=overload or None,
            input=[port.name for port in body.input],
            output=[port.name for port in body.output],
            node=[*nodes, *body.node],
        )
        call = SourceNode(name, name, (), (), function.defaults)
        proto.attribute.extend(key for key, value in function.defaults.items() if value is None)
        proto.attribute_proto.extend(self._attributes(call, opsets))
        return proto

    def _node(self, node: SourceNode, name: str, opsets: Mapping[str, int]) -> onnx.NodeProto:
        domain, op, overload = _parts(node.op)
        self.opsets.setdefault(domain, _NEWEST_OPSETS.get(domain, 1))
        proto = helper.make_node(
            op, node.inputs, node.outputs, name, domain=domain or None, overload=overload or None
        )
        proto.attribute.extend(self._attributes(node, opsets))
        for key, hint in zip(HINT_KEYS, node.hints, strict=False):
            if hint is not None:
                self.wrote_hints = True
                proto.metadata_props.add(key=key, value=hint)
        return proto

    def _attributes(self, node: SourceNode, opsets: Mapping[str, int]) -> list[AttributeProto]:
        made = []
        for name, value in node.attrs.items():
            try:
                if value is not None:
                    type = self._declared_type(node.op, name, opsets, set())
                    made.append(self._attribute(name, type, value, opsets))
            except (ValueError, TypeError) as error:
                message = f"The attribute '{name}' of {node.op} is wrong: {str(error).rstrip('.')}."
                self.faults.append(Fault(code="invalid_attribute", node=node.name, message=message))
        return made

    def _attribute(
        self, name: str, type: str, value: Any, opsets: Mapping[str, int]
    ) -> AttributeProto:
        if isinstance(value, AttributeRef):
            kind = {**ATTRIBUTE_TYPES, **_GRAPH_TYPES}.get(type, AttributeProto.TYPE_PROTO)
            return AttributeProto(name=name, ref_attr_name=value.name, type=kind)
        entries = value if isinstance(value, tuple) else (value,)
        if entries and all(isinstance(entry, Constant | SourceGraph) for entry in entries):
            protos = tuple(
                tensor_proto("", entry)
                if isinstance(entry, Constant)
                else self.graph(entry, opsets)
                for entry in entries
            )
            # A sparse value has been made dense.
            name = "value" if name == "sparse_value" else name
            return make_attribute(name, "opaque", protos if entries is value else protos[0])
        return make_attribute(name, type, CONVERTERS.get(type, CONVERTERS["opaque"])(value))

    def _declared_type(self, op: str, name: str, opsets: Mapping[str, int], seen: set[str]) -> str:
        """JSON does not tell 1 from 1.0. A function's attribute has the type of its first use."""
        function = self._model.functions.get(op)
        if function is None:
            definition = self._catalog.resolve(op, opsets.get(_parts(op)[0]))
            if definition is None:
                return "opaque"
            prototype = definition.prototype
            types: dict[str, str] = {a.name: a.type for a in prototype.attributes}
            types |= {s.name: "graphs" if s.dynamic else "graph" for s in prototype.subgraphs}
            return types.get(name, "opaque")
        inner, nodes = {**opsets, **function.opsets}, [] if op in seen else [*function.body.nodes]
        for node in nodes:
            nodes += (each for body in node.subgraphs() for each in body.nodes)
            for key, value in node.attrs.items():
                if value == AttributeRef(name):
                    return self._declared_type(node.op, key, inner, {*seen, op})
        return "opaque"


def _parts(op: str) -> tuple[str, str, str]:
    """The domain, the name and the overload."""
    domain, _, rest = op.rpartition("::")
    name, _, overload = rest.partition(":") if domain else (rest, "", "")
    return domain, name, overload


def _port(port: SourceInput) -> onnx.ValueInfoProto:
    if port.dtype is None:
        return onnx.ValueInfoProto(name=port.name)
    if is_container(port.dtype):
        return helper.make_value_info(port.name, write_type(TensorType(port.dtype, ())))
    dims = port.shape and [None if dim == -1 else dim for dim in port.shape]
    return helper.make_tensor_value_info(port.name, ONNX_NUMBERS[port.dtype], dims)
