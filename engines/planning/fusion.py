"""Groups nodes into kernels: a cube op with its prologue and epilogue, or a vector chain."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from engines.backends.engine import Engine
from engines.ir.graph import Graph, Node, Value
from engines.passes.context import Unfused
from engines.planning.joining import FUSIONS, Draft, Feed, Joining, Role, role_of
from engines.planning.placement import Placement
from schemas.targets import Target

__all__ = ["FUSIONS", "Kernel", "KernelGraph", "fuse", "overwritable_inputs"]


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
    """One sweep. For a node that joins none of the kernels before it, `unfused` gets the reason."""
    views = [node for node in graph.nodes if placements[node].engine.builder is None]
    viewed: dict[Value, Value] = {}
    reads: dict[Value, int] = {}  # Of a value that has views: the reads of it and of them.

    for view in views:
        stored = viewed[view.outputs[0]] = viewed.get(view.operands[0], view.operands[0])
        reads[stored] = reads.get(stored, stored.uses) + view.outputs[0].uses - 1

    rules = Joining(target, fusions, viewed)
    drafts: dict[Draft, None] = {}
    draft_of: dict[Node | None, Draft] = {}
    for position, node in enumerate(graph.nodes):
        feeding: dict[Draft, list[Value]] = {}
        for value in node.inputs:
            if value and (source := draft_of.get(viewed.get(value, value).producer)):
                feeding.setdefault(source, []).append(value)
        if node.outputs[0] in viewed:
            # A kernel that takes in the view also reads its shape, which must be stored by then.
            for source, values in feeding.items():
                source.growing &= source.nodes[0].hints == node.hints and values == node.inputs[:1]
            continue
        engine = placements[node].engine
        role = role_of(node, engine)
        joined = _joined(node, role, feeding, rules, unfused)
        draft = joined[0].draft if joined else Draft(engine, role)
        rules.record(node, role, draft, joined)
        for feed in joined:
            del drafts[other := feed.draft]
            draft.reads_left -= len(feed.values)
            if other is not draft:
                draft.nodes += other.nodes
                draft.reads_left += other.reads_left
                draft.moves |= other.moves
                draft.is_prologue &= other.is_prologue
                draft_of.update(dict.fromkeys(other.nodes, draft))
        draft.nodes.append(node)
        draft.position = position
        for value in node.outputs:
            draft.reads_left += reads.get(value, value.uses)
        if role is Role.CUBE:
            draft.engine = engine
        drafts[draft], draft_of[node] = None, draft
    return KernelGraph(graph, [_finished(draft, viewed, reads) for draft in drafts], viewed)


def _joined(
    node: Node,
    role: Role,
    feeding: Mapping[Draft, list[Value]],
    rules: Joining,
    unfused: list[Unfused],
) -> list[Feed]:
    """The kernels that merge at this node. The first is the one whose tiles they follow."""
    feeds = [Feed(*each) for each in feeding.items()]
    if len(feeds) > 1:
        feeds.sort(key=_precedence, reverse=True)
    joined: list[Feed] = []
    refusals = []
    for feed in feeds:
        if refusal := rules.refusal(node, role, feed, joined):
            feed.draft.growing = False
            refusals.append(refusal)
        else:
            joined.append(feed)
    if refusals and not joined:
        unfused.append(Unfused(node.origins, *refusals[0]))
    return joined


def _precedence(feed: Feed) -> tuple[bool, bool, Role, int]:
    return feed.draft.growing, not feed.inlined, feed.draft.role, feed.draft.position


def _finished(draft: Draft, viewed: Mapping[Value, Value], reads: Mapping[Value, int]) -> Kernel:
    if len(draft.nodes) == 1:
        (node,) = draft.nodes
        outputs = [value for value in node.outputs if value.uses] or node.outputs[:1]
        return Kernel(draft.engine, draft.nodes, list(dict.fromkeys(node.operands)), outputs)
    steps: list[Node] = []
    inputs: dict[Value, None] = {}
    inside: set[Value] = set()
    reads_left: dict[Value, int] = {}
    for node in draft.nodes:
        for value in node.operands:
            stored = viewed.get(value, value)
            if stored not in inside:
                inputs[value] = None
                continue
            reads_left[stored] -= 1
            for view in _views_to(value, inside, node):
                steps.append(view)
                inputs.update(dict.fromkeys(view.operands[1:]))
        steps.append(node)
        inside.update(node.outputs)
        for value in node.outputs:
            reads_left[value] = reads.get(value, value.uses)
        if not any(reads_left[value] for value in node.outputs):
            reads_left[node.outputs[0]] = 1  # Dead code that was kept still stores its result.
    outputs = [value for value, left in reads_left.items() if left]
    return Kernel(draft.engine, steps, list(inputs), outputs)


def _views_to(value: Value, inside: set[Value], reader: Node) -> Sequence[Node]:
    """Steps that reshape a register. They are copies, since the view itself takes no task."""
    steps = []
    while value not in inside:
        view = value.producer
        assert view
        steps.append(Node(reader.name, view.op, view.inputs, (), view.hints))
        steps[-1].outputs = view.outputs
        inside.add(value)
        value = view.operands[0]
    return steps[::-1]


def overwritable_inputs(kernel: Kernel, part: KernelGraph) -> list[Value]:
    """Inputs that the kernel reads only element by element, in step with its one output."""
    if len(kernel.outputs) != 1 or not kernel.nodes[-1].op.elementwise:
        return []
    result = kernel.outputs[0].type
    if not result.planned or kernel.outputs != kernel.nodes[-1].outputs:
        return []
    scattered: set[Value | None] = set()
    for node in reversed(kernel.nodes):
        if not node.op.elementwise or node.outputs[0] in scattered:
            scattered.update(node.inputs)
    stored = [part.storage(value) for value in kernel.inputs]
    return [
        value
        for value, storage in zip(kernel.inputs, stored, strict=True)
        if storage.producer
        and value.shape == result.shape
        and value.type.planned
        and value.type.nbytes == result.nbytes
        and stored.count(storage) == 1
        and value not in scattered
    ]
