"""Bounds on what one compile may ask for."""

from pydantic import ByteSize, PositiveInt

from schemas.base import Schema


class Limits(Schema):
    """Each is set above what real models need."""

    max_nodes: PositiveInt = 1_000_000
    """Nodes in a graph, counted after functions are expanded."""
    max_depth: PositiveInt = 32
    """Subgraphs and functions inside one another."""
    max_rank: PositiveInt = 32
    """Dimensions of an input or of a node's result."""
    max_folded_bytes: ByteSize = ByteSize(256 << 20)
    """What a compile evaluates in all. Beyond it, constants are left for the device to evaluate."""
    max_arena_bytes: ByteSize = ByteSize(64 << 30)
    """The largest arena of a model."""
