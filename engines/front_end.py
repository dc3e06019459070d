"""The first half of a compile, up to placement. A check goes no further."""

from collections.abc import Iterable, Mapping
from typing import Any

from engines.importers.importer import Importer
from engines.ir.graph import Graph, Node
from engines.ir.source import SourceModel
from engines.passes.context import Context
from engines.passes.overrides import mark_overrides, override_faults
from engines.passes.pipeline import simplify
from engines.planning.placement import Placement, place
from engines.toolchain import Toolchain
from schemas.problems import Fault
from schemas.targets import Target


class FrontEnd:
    """Imports a typed graph for each gear. They are whole only if no fault has been added."""

    def __init__(
        self,
        model: SourceModel,
        options: Mapping[str, Any],
        toolchain: Toolchain,
        faults: list[Fault],
    ) -> None:
        self.model = model
        self.toolchain = toolchain
        self.options = toolchain.read_options({**model.options, **options}, faults)
        self.importer = Importer(model, self.options, toolchain.catalog, toolchain.limits, faults)
        self.bindings = self.options.gears or [{}]
        self.graphs = [self.importer.graph(binding) for binding in self.bindings]
        faults += override_faults(model.graph, self.options, toolchain.catalog.names)

    @property
    def target(self) -> Target:
        return self.toolchain.targets[self.options.target]

    def simplify(self, graph: Graph) -> Context:
        removed_by = dict.fromkeys(self.importer.cut_off, "outputs")
        context = Context(self.options, self.target, self.importer.inference, removed_by)
        mark_overrides(graph, self.model.graph.nodes, self.options)
        simplify(graph, context)
        return context

    def place(self, graph: Graph) -> dict[Node, Placement]:
        """Raises InvalidGraph if a node fits nowhere."""
        engines = self.toolchain.catalog.engines.values()
        return place(graph, engines, self.options.exclude_engines, self.target)


def distinct(faults: Iterable[Fault]) -> list[Fault]:
    """Each gear finds the same faults again."""
    return list({(fault.code, fault.node, fault.message): fault for fault in faults}.values())
