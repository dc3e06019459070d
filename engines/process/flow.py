"""Cuts a kernel graph into parts, one for each run of one process engine on one set of devices."""

from engines.ir.graph import Hints, Value
from engines.planning.fusion import KernelGraph
from engines.planning.partitions import segments
from engines.process.registry import Part


def split_flow(whole: KernelGraph, default: Hints) -> list[Part]:
    """`default` holds the devices of a graph that has no kernel."""
    graph = whole.graph
    keys = [(k.engine.process_engine, *k.nodes[0].hints[2:4]) for k in whole.kernels]
    parts = [
        Part(
            *keys[run[0]], KernelGraph(graph, [whole.kernels[i] for i in run], whole.viewed), {}, {}
        )
        for run in segments(keys, whole.predecessors())
    ] or [Part("NPU", *default[2:4], whole, {}, {})]

    maker = {v: part for part in parts for kernel in part.kernels.kernels for v in kernel.outputs}
    names = {value: value.name for value in graph.inputs}
    taken = {*names.values(), *graph.output_names}

    def feed(part: Part, value: Value) -> None:
        source = maker.get(value)
        if source is part or (source is None and value.constant):
            return
        if source and value not in names:
            names[value] = value.name
            while names[value] in taken:
                names[value] += f"#{len(taken)}"
            taken.add(names[value])
            source.outputs[names[value]] = value
        part.inputs[names[value]] = value

    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        stored = whole.storage(value)
        owner = maker.get(stored, parts[-1])
        owner.outputs[name] = value
        feed(owner, stored)
        names.setdefault(value, name)
    for part in parts:
        for kernel in part.kernels.kernels:
            for value in kernel.inputs:
                feed(part, whole.storage(value))
    return parts
