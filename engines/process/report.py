"""What became of each of the user's nodes."""

from collections.abc import Iterator, Mapping, Sequence

from engines.ir.graph import Graph, Node
from engines.ir.source import SourceNode
from engines.ops.unfit import Unfit
from engines.passes.context import Context
from engines.planning.planner import Planner
from schemas.report import Assignment, Rejection

# Where one node became several, its row shows the furthest fallback, or else its cube work.
_PROMINENCE = {"local": 0, "vector": 1, "aicore": 2, "aicpu": 4, "host_cpu": 5}
_CUSTOM_PROMINENCE = 3


def assignments(
    nodes: Sequence[SourceNode],
    graph: Graph,
    planner: Planner,
    context: Context,
    versions: Mapping[str, str],
) -> list[Assignment]:
    shown: dict[int, tuple[int, Node]] = {}
    for each in graph.with_bodies():
        for node in each.nodes:
            task = planner.task_of.get(node)
            rank = _PROMINENCE.get(task.engine if task else "local", _CUSTOM_PROMINENCE)
            for origin in node.origins:
                if origin not in shown or rank > shown[origin][0]:
                    shown[origin] = rank, node
    rows = []
    for index, source in enumerate(nodes):
        row: Assignment = {"node": source.name, "op": source.op, "engine": None, "rejected": []}
        if index in shown:
            node = shown[index][1]
            engine, refusals = planner.placements[node]
            row["engine"] = engine.name
            row["dtype"] = node.outputs[0].type.dtype
            if node in context.recognised:
                row["recognised_as"] = node.op.op_name
            if task := planner.task_of.get(node):
                row["engine"], row["kernel"] = task.engine, task.kernel
            if refusals:
                row["rejected"] = [Rejection(engine=r.engine, reason=r.reason) for r in refusals]
        else:
            # With no IR node at all, it was a constant or a branch that gave one of its inputs.
            row["removed_by"] = context.removed_by.get(index, "fold_constants")
        if version := versions.get(source.op):
            row["op_version"] = version
        rows.append(row)
    for origin, reason in ruled_out(graph):
        rows[origin].setdefault("ruled_out", []).append(reason)
    # A part of a pattern can be a near miss that the next node completes.
    reasons = {k: v for k, v in context.near_misses.items() if "recognised_as" not in rows[k[0]]}
    for origins, by, reason in planner.unfused:
        for origin in origins:
            reasons.setdefault((origin, by), reason)
    for (origin, by), reason in reasons.items():
        if "removed_by" not in rows[origin]:
            rows[origin].setdefault("not_fused", []).append({"by": by, "reason": reason})
    return rows


def ruled_out(graph: Graph) -> Iterator[tuple[int, str]]:
    """Each branch that does not fit the bound sizes: the user's node around it, and the reason."""
    for node in graph.nodes:
        for body in node.bodies:
            yield from ruled_out(body)
        if isinstance(node.op, Unfit):
            yield node.origins[0], node.op.reason
