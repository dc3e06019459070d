"""The work of describing a built model. None of it compiles, so readers do it."""

import msgspec

from schemas.comparison import Gates
from schemas.graph import Source
from schemas.report import ModelSummary
from schemas.wiring import WiredNode
from service.work.workshop import ModelParcel, Workshop


def summarize_gear(workshop: Workshop, model: ModelParcel, gear: int) -> ModelSummary:
    from engines.model.views import summarize

    return summarize(workshop.program(model), model.id, gear)


def plan_as_json(workshop: Workshop, model: ModelParcel, gear: int | None) -> bytes:
    from engines.model.views import describe_plan

    return describe_plan(workshop.program(model), gear).model_dump_json().encode()


def profile_as_json(workshop: Workshop, model: ModelParcel, gear: int | None) -> bytes:
    from engines.timing.profile import describe_profile

    return describe_profile(workshop.program(model), model.id, gear).model_dump_json().encode()


def trace_as_json(workshop: Workshop, model: ModelParcel, gear: int | None) -> bytes:
    from engines.timing.profile import encode_trace

    return encode_trace(workshop.program(model), gear)


def kernels_as_text(workshop: Workshop, model: ModelParcel, gear: int | None) -> str:
    from engines.model.kernel_text import kernel_graph_text

    return kernel_graph_text(workshop.program(model), gear)


def gates_as_json(workshop: Workshop, model: ModelParcel, gates: Gates) -> bytes:
    from engines.diagnosis.gates import apply_gates

    engines = workshop.toolchain.catalog.engines
    return apply_gates(workshop.program(model), gates, engines).model_dump_json().encode()


def wiring_as_json(workshop: Workshop, source: Source) -> bytes:
    from engines.importers.importer import read_source
    from engines.importers.ordering import order_nodes

    # It has been compiled, so it has no faults to collect.
    graph = read_source(source, workshop.blobs, []).graph
    nodes = [
        WiredNode(
            index=index,
            inputs=list(dict.fromkeys(filter(None, graph.nodes[index].reads))),
            outputs=list(filter(None, graph.nodes[index].outputs)),
        )
        for index in order_nodes(graph, [])
    ]
    return msgspec.json.encode({"nodes": nodes})
