"""Reading which tensors connect the nodes of a source graph."""

import msgspec

from schemas.graph import Source
from schemas.wiring import WiredNode
from service.work.workshop import Workshop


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
