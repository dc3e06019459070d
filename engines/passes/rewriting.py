"""Rewrites as data. A rule says what it matches, and the driver does the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from engines.ir.dtypes import NUMPY_TYPES
from engines.ir.graph import Graph, Node, Value
from engines.ir.op import Op
from engines.passes.context import Context, Pass, prune, redirect

AnyOp = TypeVar("AnyOp", bound=Op)


class Builder:
    """Makes the nodes that take the place of a rule's root."""

    def __init__(self, root: Node, context: Context, pass_name: str) -> None:
        self._pass_name = pass_name
        self.root = root
        self.context = context
        self.made: list[Node] = []

    def __call__(self, op: Op, *inputs: Value | None) -> Value:
        return self.outputs(op, inputs, 1)[0]

    def outputs(self, op: Op, inputs: Sequence[Value | None], count: int) -> list[Value]:
        """Add a node, or only its results if they are constant."""
        root = self.root
        node = Node(root.name, op, list(inputs), root.origins, root.hints)
        stem = f"{root.outputs[0].name}:{op.op_name}"
        self.context.inference.add_outputs(node, [stem] * count)
        if node.outputs[0].constant:
            for value in node.outputs:
                value.producer = None
        else:
            self.made.append(node)
        return node.outputs

    def recognised(self, op: Op, *inputs: Value | None) -> Value:
        """Add the node that a pattern turned out to be."""
        result = self(op, *inputs)
        if result.producer:
            self.context.recognised.add(result.producer)
        return result

    def near_miss(self, nodes: Sequence[Node], reason: str) -> None:
        for node in nodes:
            for origin in node.origins:
                self.context.near_misses[origin, self._pass_name] = reason

    def constant(self, values: ArrayLike, dtype: str) -> Value:
        array = np.asarray(values, NUMPY_TYPES[dtype])
        return self.context.inference.constant(f"{self.root.name}:constant", array)

    def match(self, value: Value | None, kind: type[AnyOp]) -> tuple[AnyOp, Node] | None:
        """The op and node that make `value`, if of this kind and allowed to merge with the root."""
        node = value.producer if value else None
        if node and isinstance(node.op, kind) and node.hints == self.root.hints:
            return node.op, node
        return None


Rewrite = Callable[[Any, Node, Builder], Value | Sequence[Value] | None]
"""Takes the root's op and node. Gives what replaces its first outputs, or None for no match."""


@dataclass(frozen=True, slots=True)
class Rule:
    roots: tuple[type[Op], ...]
    rewrite: Rewrite


def rule(*roots: type[Op]) -> Callable[[Rewrite], Rule]:
    return lambda rewrite: Rule(roots, rewrite)


def rewriting_pass(name: str, description: str, rules: Sequence[Rule]) -> Pass:
    """A pass that tries the rules on each node once, producers first. Pinned nodes stay."""
    by_root: dict[type[Op], list[Rewrite]] = {}
    for each in rules:
        for root in each.roots:
            by_root.setdefault(root, []).append(each.rewrite)

    def run(graph: Graph, context: Context) -> None:
        nodes: list[Node] = []
        heirs: dict[Node, Node] = {}
        changed = False
        for node in graph.nodes:
            if changed:
                redirect(node)
            rewrites = by_root.get(type(node.op))
            if rewrites and node.hints.engine is None and node not in context.kept:
                for rewrite in rewrites:
                    build = Builder(node, context, name)
                    if (results := rewrite(node.op, node, build)) is not None:
                        _replace(node, results, build.made, heirs)
                        nodes += build.made
                        changed = True
                        break
            nodes.append(node)
        if changed:
            graph.nodes = nodes
            prune(graph, context, name, heirs)

    return Pass(name, description, run)


def _replace(
    root: Node, results: Value | Sequence[Value], made: Sequence[Node], heirs: dict[Node, Node]
) -> None:
    for old, new in zip(
        root.outputs, [results] if isinstance(results, Value) else results, strict=False
    ):
        assert old.dtype == new.dtype and (old.shape == new.shape or not old.type.static), root
        old.replacement = new
        new.uses += old.uses
        if new.producer in made:
            new.name = old.name
    if made:
        # What the root did goes to the node that does the most of it.
        heirs[root] = next((node for node in made if node.op.unit == "cube"), made[-1])
