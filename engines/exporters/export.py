"""A built model as standard ONNX."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

import onnx
from onnx import helper

from engines.catalog.snapshot import NEWEST_OPSET, Catalog
from engines.exporters.lifting import Lifting
from engines.exporters.onnx_file import OnnxFile, is_large, new_model, tensor_proto
from engines.exporters.operators import fits, prototype_at, template
from engines.exporters.sketch import Notes, NotExportable
from engines.importers.onnx_types import write_type
from engines.ir.constants import Blobs, Constant
from engines.ir.graph import Graph, Node, Value
from engines.ir.inference import KERNEL_ERRORS
from engines.ir.op import Op
from engines.ir.prototype import port_at
from engines.model.program import Program
from engines.model.tables import restore_tables
from engines.ops.reference import Reference
from schemas.exports import USUAL_OPSET, ExportOptions


def export_onnx(
    program: Program,
    blobs: Blobs,
    catalog: Catalog,
    options: ExportOptions,
    *,
    is_upload: bool = False,
) -> OnnxFile:
    """Raises NotExportable. No large weight is evaluated until the file is read."""
    try:
        return _export(program, blobs, catalog, options)
    except (*KERNEL_ERRORS, KeyError, AttributeError) as error:
        if not is_upload:
            raise
        # The verifier vouches for an uploaded model's memory, and not for the sense of its steps.
        message = f"A kernel does not fit its tensors: {error}. Compile the model again."
        raise NotExportable.of("not_exportable", message) from error


def _export(program: Program, blobs: Blobs, catalog: Catalog, options: ExportOptions) -> OnnxFile:
    index = program.largest_gear if options.gear is None else options.gear
    if index >= len(program.gears):
        message = f"There is no gear {index}. The model has 0 to {len(program.gears) - 1}."
        raise NotExportable.of("unknown_gear", message)
    lifting = Lifting(program, *restore_tables(program, blobs, catalog.restore), options)
    graph = lifting.graph(program.gears[index])
    nodes = [node for each in graph.with_bodies() for node in each.nodes]
    opset = _choose_opset(nodes, options.opset)
    writer = _Writer(graph, nodes, lifting.notes, opset)
    model = new_model(writer.opsets)
    writer.write(model.graph)
    facts = {"target": program.target["name"], "rounding": options.rounding}
    if binding := program.gears[index].binding:
        facts["gear"] = json.dumps(binding)
    helper.set_model_props(model, {f"npuforge.{key}": value for key, value in facts.items()})
    file = OnnxFile(model, writer.weights)
    file.type_outputs(lambda: {port.name: port.type for port in program.gears[index].outputs})
    return file


def _choose_opset(nodes: Iterable[Node], wanted: int | None) -> int:
    """The wanted one, or else the first from the usual one on that has every op."""
    forms = {
        (
            n.op,
            tuple(v.dtype if v else None for v in _given(n)),
            tuple(v.dtype for v in n.outputs),
        ): n
        for n in nodes
    }
    # Until opset 22, shape inference counts a last window that starts in the padding.
    rounds_up = any(getattr(op, "ceil_mode", 0) for op, _, _ in forms)
    opset = wanted or (22 if rounds_up else USUAL_OPSET)
    if opset > NEWEST_OPSET:
        raise NotExportable.of("unsupported_opset", f"The newest opset is {NEWEST_OPSET}.")
    for form, node in forms.items():
        first = next((o for o in range(opset, NEWEST_OPSET + 1) if fits(*form, o)), None)
        if first is None or (wanted and first != wanted):
            what = f"{template(node.op, opset).op_type} of {', '.join(filter(None, form[1]))}"
            message = f"No opset from {opset} to {NEWEST_OPSET} has this {what}."
            if first:
                message = f"This {what} needs opset {first}. Ask for that, or for none."
            raise NotExportable.of("not_exportable", message, node.name)
        opset = first
    return opset


def _given(node: Node) -> list[Value | None]:
    """Its inputs, without the absent ones at the end."""
    inputs = node.inputs[:]
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


class Names:
    """ONNX wants each name once, in all of a model's graphs together."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {"", *taken}
        self._repeats = Counter[str]()

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._repeats[wish] += 1
            name = f"{wish}#{self._repeats[wish]}"
        self._taken.add(name)
        return name


class _Writer:
    """Weights become initializers of the main graph, whichever subgraph reads them."""

    def __init__(
        self, graph: Graph, nodes: Iterable[Node], notes: Mapping[Node, Notes], opset: int
    ) -> None:
        self.weights: dict[str, Constant] = {}
        self.opsets = {"": opset}
        self._graph = graph
        self._notes = notes
        self._names: dict[Value | Constant, str] = {value: value.name for value in graph.inputs}
        self._tensor_names = Names([*self._names.values(), *graph.output_names])
        self._node_names = Names()
        self._read = {value for each in graph.with_bodies() for value in each.outputs}
        self._templates: dict[Op, onnx.NodeProto] = {}
        for node in nodes:
            self._read.update(node.operands)
            if node.op not in self._templates:
                self._templates[node.op] = made = template(node.op, opset)
                imports = dict(node.op.imports) if isinstance(node.op, Reference) else {}
                self.opsets.setdefault(made.domain, imports.get(made.domain, 1))

    def write(self, proto: onnx.GraphProto) -> None:
        self._main, graph = proto, self._graph
        for name, value in zip(graph.output_names, graph.outputs, strict=True):
            if value.producer:
                self._names.setdefault(value, name)
        self._write(graph, proto)
        for name, default in graph.defaults.items():
            self._store(name, default)

    def _write(self, graph: Graph, proto: onnx.GraphProto) -> None:
        proto.name = graph.name or "graph"
        for value in graph.inputs:
            proto.input.add(name=self._name(value), type=write_type(value.type))
        results = set(graph.outputs)
        for node in graph.nodes:
            written = self._node(node, proto.node.add())
            for value, name in zip(node.outputs, written.output, strict=False):
                if name and value not in results:
                    proto.value_info.add(name=name, type=write_type(value.type))
        # A subgraph's result must be written by a node of its own, and serve as one result only.
        own = {value for node in graph.nodes for value in node.outputs}
        for index, value in enumerate(graph.outputs):
            source = name = self._name(value)
            if graph.output_names:
                name = graph.output_names[index]
            elif value not in own:
                name = self._tensor_names.fresh(source)
            own.discard(value)
            if name != source:
                copy = helper.make_node("Identity", [source], [name], self._node_names.fresh(name))
                copy.metadata_props.add(key="npuforge.engine", value="local")
                proto.node.append(copy)
            proto.output.add(name=name, type=write_type(value.type))

    def _node(self, node: Node, proto: onnx.NodeProto) -> onnx.NodeProto:
        proto.CopyFrom(self._templates[node.op])
        proto.name = self._node_names.fresh(node.name)
        proto.input.extend(self._name(value) if value else "" for value in _given(node))
        if node.op.prototype and proto.op_type.startswith("QLinear"):
            # ONNX Runtime reads their zero points without looking whether they are there.
            proto.input.extend([""] * (len(node.op.prototype.inputs) - len(proto.input)))
        prototype = prototype_at(node.op, self.opsets[""]) if node.bodies else None
        for slot, body in zip(prototype.subgraphs if prototype else (), node.bodies, strict=True):
            self._write(body, proto.attribute.add(name=slot.name, type=onnx.AttributeProto.GRAPH).g)
        proto.output.extend(self._name(value) if value else "" for value in self._wanted(node))
        for key, text in self._notes[node].items():
            proto.metadata_props.add(key=f"npuforge.{key}", value=text)
        return proto

    def _wanted(self, node: Node) -> list[Value | None]:
        """Its outputs, without the optional ones that nothing reads. Some ops count theirs."""
        outputs: list[Value | None] = [*node.outputs]
        counts = len(outputs) == 1 or "output_count" in node.op.__struct_fields__
        prototype = None if counts else prototype_at(node.op, self.opsets[""])
        for index, value in enumerate(node.outputs if prototype else ()):
            optional = prototype and port_at(prototype.outputs, index).arity == "optional"
            if optional and value not in self._read and not self._read.isdisjoint(node.outputs):
                outputs[index] = None
        while outputs[-1] is None:
            outputs.pop()
        return outputs

    def _name(self, value: Value) -> str:
        weight = None if value.producer else value.constant
        name = self._names.get(weight or value)
        if name is None:
            name = self._names[weight or value] = self._tensor_names.fresh(value.name)
            if weight and weight.has_values:
                self._store(name, weight)
            elif weight:
                self._main.input.add(name=name, type=write_type(weight.type))
        return name

    def _store(self, name: str, constant: Constant) -> None:
        if is_large(constant):
            self.weights[name] = constant
        elif constant.has_values:
            self._main.initializer.append(tensor_proto(name, constant))
