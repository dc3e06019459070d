"""Groups nodes into kernels: a cube op with its epilogue, or a chain of elementwise ops."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from engines.backends.engine import Engine
from engines.ir.graph import Graph, Node, Value
from engines.passes.context import Unfused
from engines.planning.placement import Placement
from schemas.targets import Target

FUSIONS = {
    "fuse_cube_epilogue": "Runs the bias, activation and residual after a cube op in its kernel.",
    "fuse_elementwise": "Runs a chain of elementwise ops as one vector kernel.",
}
MAX_NODES = 32
"""Each op holds a tile in the unified buffer, so a chain cannot grow without end."""


@dataclass(slots=True, eq=False)
class Kernel:
    engine: Engine
    nodes: list[Node]
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    """What it stores. Other results never leave the chip's buffers."""


@dataclass(slots=True)
class KernelGraph:
    graph: Graph
    kernels: list[Kernel]
    """Each comes after those that it reads from."""
    viewed: dict[Value, Value]
    """For each view, the value whose bytes it is."""

    def storage(self, value: Value) -> Value:
        return self.viewed.get(value, value)

    def predecessors(self) -> list[list[int]]:
        """For each kernel, the positions of the kernels that it reads from."""
        made_by = {v: index for index, kernel in enumerate(self.kernels) for v in kernel.outputs}
        sources = ([made_by.get(self.viewed.get(v, v)) for v in k.inputs] for k in self.kernels)
        return [[index for index in each if index is not None] for each in sources]


def fuse(
    graph: Graph,
    placements: Mapping[Node, Placement],
    fusions: Collection[str],
    target: Target,
    unfused: list[Unfused],
) -> KernelGraph:
    """A kernel launches in its last node's place.

    So it takes new nodes only until something outside reads from it, which rules out cycles.
    """
    ordered: dict[Kernel, None] = {}
    kernel_of: dict[Node | None, Kernel] = {}
    open_kernels: set[Kernel] = set()
    viewed: dict[Value, Value] = {}
    growing = {"aicore": "fuse_cube_epilogue" in fusions, "vector": "fuse_elementwise" in fusions}
    for node in graph.nodes:
        engine = placements[node].engine
        feeding = [k for v in node.inputs if v and (k := kernel_of.get(v.producer)) in open_kernels]
        open_kernels.difference_update(feeding)
        if engine.builder is None:
            source = node.operands[0]
            viewed[node.outputs[0]] = viewed.get(source, source)
            continue
        planned = all(value.type.planned for value in node.operands + node.outputs)
        chains = planned and engine.name == "vector" and node.op.elementwise
        joined = _joinable(node, feeding) if chains and feeding else []
        kernel = joined[0] if joined else Kernel(engine, [])
        for other in joined[1:]:
            kernel.nodes += other.nodes
            kernel_of.update(dict.fromkeys(other.nodes, kernel))
        for other in joined:
            del ordered[other]
        kernel.nodes.append(node)
        kernel_of[node] = kernel
        ordered[kernel] = None
        if (chains or (planned and engine.name == "aicore")) and growing[kernel.engine.name]:
            open_kernels.add(kernel)
    for kernel in ordered:
        _find_ports(kernel)
    return KernelGraph(graph, list(ordered), viewed)


def _joinable(node: Node, feeding: list[Kernel]) -> list[Kernel]:
    """The last cube kernel that the node can follow, or else all the vector kernels."""
    shape, room = node.outputs[0].shape, MAX_NODES - 1
    fitting = [
        kernel
        for kernel in dict.fromkeys(feeding)
        if kernel.nodes[0].hints == node.hints
        and len(kernel.nodes) <= room
        and [value.shape for value in kernel.nodes[0].outputs] == [shape]
    ]
    if cubes := [kernel for kernel in fitting if kernel.engine.name == "aicore"]:
        return cubes[-1:]
    return [kernel for kernel in fitting if (room := room - len(kernel.nodes)) >= 0]


def _find_ports(kernel: Kernel) -> None:
    if len(kernel.nodes) == 1:
        (node,) = kernel.nodes
        kernel.inputs = list(dict.fromkeys(node.operands))
        kernel.outputs = [value for value in node.outputs if value.uses] or node.outputs[:1]
        return
    reads = Counter(value for node in kernel.nodes for value in node.operands)
    results = [value for node in kernel.nodes for value in node.outputs]
    kernel.inputs = [value for value in reads if value not in results]
    kernel.outputs = [v for v in results if v.uses > reads[v] or not v.uses]


def overwritable_inputs(kernel: Kernel, part: KernelGraph) -> list[Value]:
    """Inputs that the kernel reads only element by element, in step with its one output."""
    if len(kernel.outputs) != 1 or not kernel.nodes[-1].op.elementwise:
        return []
    result = kernel.outputs[0].type
    if not result.planned:
        return []
    head = kernel.nodes[0]
    stored = [part.storage(value) for value in kernel.inputs]
    return [
        value
        for value, storage in zip(kernel.inputs, stored, strict=True)
        if storage.producer
        and value.shape == result.shape
        and value.type.planned
        and value.type.nbytes == result.nbytes
        and stored.count(storage) == 1
        and (head.op.elementwise or value not in head.inputs)
    ]
