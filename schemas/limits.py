"""Bounds on what one compile may ask for."""

from schemas.base import Schema


class Limits(Schema):
    """Each is set above what real models need."""

    max_nodes: int = 1_000_000
    """Nodes in a graph, counted after functions are expanded."""
    max_depth: int = 32
    """Subgraphs and functions inside one another."""
    max_rank: int = 32
    max_folded_bytes: int = 256 << 20
    """What a compile evaluates in all. Beyond it, constants are left for the device to evaluate."""
    max_arena_bytes: int = 64 << 30
