"""The user's graph, reduced to what connects its nodes."""

from typing_extensions import TypedDict

from schemas.base import Schema


class WiredNode(TypedDict):
    index: int
    """Its row in the report's `assignments`."""
    inputs: list[str]
    """The tensors that it reads, with those that its subgraphs read from outside."""
    outputs: list[str]


class Wiring(Schema):
    nodes: list[WiredNode] | None
    """In an order in which they can run. Null for an uploaded model, which has no source."""
