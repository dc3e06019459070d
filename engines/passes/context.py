"""What passes share, and the removal of what they leave unread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from engines.ir.graph import Graph, Node
from engines.ir.inference import Inference
from schemas.options import Options
from schemas.targets import Target


class Unfused(NamedTuple):
    """Why some of the user's nodes did not join the kernel that they read from."""

    origins: tuple[int, ...]
    by: str
    reason: str


@dataclass(slots=True)
class Context:
    options: Options
    target: Target
    inference: Inference
    removed_by: dict[int, str] = field(default_factory=dict)
    """For each of the user's nodes that lost an IR node: the pass that took the last one."""
    kept: set[Node] = field(default_factory=set)
    """Dead nodes that stay, because the user switched off their removal."""
    recognised: set[Node] = field(default_factory=set)
    """The nodes that took the place of patterns."""
    near_misses: dict[tuple[int, str], str] = field(default_factory=dict)
    """Why a pattern stayed as it was, by the user's node and the pass."""

    def enabled(self, name: str) -> bool:
        disabled = self.options.disable_passes
        return name not in disabled and "all" not in disabled


@dataclass(frozen=True, slots=True)
class Pass:
    name: str
    description: str
    run: Callable[[Graph, Context], None]


def redirect(node: Node) -> None:
    """Make a node read the replacements of its inputs."""
    for index, value in enumerate(node.inputs):
        if value and value.replacement:
            node.inputs[index] = value.replacement


def prune(graph: Graph, context: Context, cause: str, heirs: Mapping[Node, Node] = {}) -> None:
    """Drop the nodes that nothing reads, and count every value's readers.

    A dropped node's origins pass to the heir of the rewrite that left it unread, if it has one.
    """
    graph.outputs = [value.replacement or value for value in graph.outputs]
    for value in graph.inputs + graph.outputs:
        value.uses = 0
    for node in graph.nodes:
        for held in (*node.inputs, *node.outputs):
            if held:
                held.uses = 0
    for value in graph.outputs:
        value.uses += 1
    heir_of = dict(heirs)
    inherited: dict[Node, list[int]] = {}
    alive, dropped = [], set()
    for node in reversed(graph.nodes):
        if node.outputs[0].uses or any(v.uses for v in node.outputs) or node in context.kept:
            alive.append(node)
            for held in node.inputs:
                if held:
                    held.uses += 1
            continue
        dropped.add(node)
        heir = heir_of.get(node)
        while heir in dropped:
            heir = heir_of.get(heir)
        origins = inherited.pop(node, [])
        origins += node.origins
        if heir is None:
            context.removed_by.update(dict.fromkeys(origins, cause))
            continue
        heir_of[node] = heir
        # Keep the longer list, so that a long chain of rewrites stays linear.
        shorter, inherited[heir] = sorted((origins, inherited.get(heir, [])), key=len)
        inherited[heir] += shorter
        for value in node.operands:
            if value.producer:
                heir_of.setdefault(value.producer, heir)
    for node, origins in inherited.items():
        node.origins = tuple(sorted({*node.origins, *origins}))
    graph.nodes = alive[::-1]
