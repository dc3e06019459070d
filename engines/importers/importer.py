"""From blobs to one typed graph for each gear."""

from collections import Counter
from contextlib import suppress

from engines.catalog.snapshot import NEWEST_OPSET, OLDEST_OPSET, Catalog
from engines.importers.bindings import Binding, bind_inputs
from engines.importers.expansion import expanded_count, too_many_nodes
from engines.importers.hints import apply_hints
from engines.importers.json_reader import read_json
from engines.importers.lowering import Lowering
from engines.importers.onnx_reader import read_onnx
from engines.importers.ordering import needed_for
from engines.importers.scopes import Broken, Scope
from engines.importers.signatures import Signatures
from engines.ir.constants import Blobs
from engines.ir.graph import Graph, Value
from engines.ir.inference import Inference
from engines.ir.source import SourceModel
from schemas.graph import Source
from schemas.limits import Limits
from schemas.options import Options
from schemas.problems import Fault, InvalidGraph


def read_source(source: Source, blobs: Blobs, faults: list[Fault]) -> SourceModel:
    if source.format == "onnx":
        model = read_onnx(source, blobs, faults)
    else:
        model = read_json(blobs(source.digest), blobs, faults)
    opset = model.opsets.get("")
    if opset is not None and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        message = (
            f"The graph has opset {opset}; we read {OLDEST_OPSET} to {NEWEST_OPSET}. "
            "Export it again, or convert it with onnx.version_converter."
        )
        raise InvalidGraph(*faults, Fault(code="unsupported_opset", message=message))
    return model


class Importer:
    """Holds what the gears of one model share."""

    def __init__(
        self,
        model: SourceModel,
        options: Options,
        catalog: Catalog,
        limits: Limits,
        faults: list[Fault],
    ) -> None:
        self.inference = Inference(limits)
        self.signatures = Signatures(catalog, model.functions)
        self._model = model
        self._options = options
        self._limits = limits
        self._faults = faults
        self._lowering = Lowering(self.signatures, self.inference, limits, faults)
        self.custom_ops = self._lowering.custom_ops
        source = model.graph
        apply_hints(source, options, catalog.engines, faults)
        self._order, self._inputs = self._lowering.order(source), list(source.inputs)
        self.cut_off: set[int] = set()
        """The nodes that the `outputs` option leaves out."""
        if options.outputs:
            nodes, tensors = needed_for(source, options.outputs)
            self.cut_off = set(self._order) - nodes
            self._order = [index for index in self._order if index in nodes]
            self._inputs = [port for port in source.inputs if port.name in tensors]
        self._outputs = list(dict.fromkeys(options.outputs or source.outputs))
        self._check_ports()
        self._check_size()

    def graph(self, gear: Binding) -> Graph:
        """The graph is whole only if no fault has been added."""
        source = self._model.graph
        types = bind_inputs(source, self._inputs, self._options, gear, self._faults)
        graph = Graph(source.name, output_names=self._outputs)
        scope = Scope(graph, self._model.opsets)
        for port, type in zip(self._inputs, types, strict=True):
            if len(type.shape) > self._limits.max_rank:
                message = f"The rank of '{port.name}' is over the limit of {self._limits.max_rank}."
                raise InvalidGraph.of("rank_too_high", message)
            scope.values[port.name] = value = Value(port.name, type)
            graph.inputs.append(value)
            if default := source.constants.get(port.name):
                graph.defaults[port.name] = default
        self._lowering.skips_bodies = not all(type.static for type in types)
        self._lowering.sizes_are_chosen = any(
            port.shape is None or tuple(port.shape) != type.shape
            for port, type in zip(self._inputs, types, strict=True)
        )
        self._lowering.lower(source, scope, self._order)
        with suppress(Broken):
            graph.outputs = self._lowering.results(self._outputs, scope)
        return graph

    def _check_size(self) -> None:
        model, limits, count = self._model, self._limits, len(self._order)
        if model.functions:
            nodes = (model.graph.nodes[index] for index in self._order)
            count = expanded_count(nodes, model.functions, limits.max_depth)
        if count * max(len(self._options.gears), 1) > limits.max_nodes:
            raise InvalidGraph(too_many_nodes(limits))

    def _check_ports(self) -> None:
        for name, count in Counter(port.name for port in self._inputs).items():
            if count > 1 or not name:
                message = f"Each input needs a name of its own, and {count} are called '{name}'."
                self._faults.append(Fault(code="duplicate_tensor", message=message))
        if not self._outputs:
            message = "The graph has no outputs. List the tensors that you want."
            self._faults.append(Fault(code="no_outputs", message=message))
