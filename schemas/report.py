"""The answer to a compile."""

from typing import NotRequired

from typing_extensions import TypedDict

from schemas.base import Digest, Schema

FALLBACK_ENGINES = ("aicpu", "host_cpu")
"""A node on one of these has left the cube and vector units."""


# Rows are plain dicts, because there is one for each node.
class Rejection(TypedDict):
    engine: str
    reason: str


class NotFused(TypedDict):
    by: str
    """The pass or fusion that would have done it, as `disable_passes` names it."""
    reason: str


class Assignment(TypedDict):
    """What became of one of the user's nodes."""

    node: str
    op: str
    engine: str | None
    kernel: NotRequired[str]
    dtype: NotRequired[str]
    """The type of its result, once the precision is chosen."""
    recognised_as: NotRequired[str]
    """The op that does its work and that of its neighbours, such as Attention."""
    not_fused: NotRequired[list[NotFused]]
    """Why it starts a kernel of its own, or why a pattern that it ends was a near miss."""
    ruled_out: NotRequired[list[str]]
    """Why branches inside it do not fit the bound sizes. A run that takes one fails."""
    removed_by: NotRequired[str]
    rejected: list[Rejection]
    op_version: NotRequired[str]
    uses: NotRequired[dict[str, str]]
    """The versions of the custom ops inside its body or subgraphs."""
    replaces_builtin: NotRequired[list[str]]
    """The built-in ops for which it uses a custom one."""


class Port(Schema):
    """An input or output of a built model."""

    name: str
    dtype: str
    shape: list[int | None] | None
    """Null stands for a size, or a rank, that is known only at run time."""
    optional: bool = False
    """An input with a default."""


class SubmodelSummary(Schema):
    process_engine: str
    logic_device_id: str | None
    redundant_logic_device_id: str | None


class GearSummary(Schema):
    binding: dict[str, int | list[int]]
    inputs: list[Port]
    outputs: list[Port]
    estimated_latency_us: float


class DynamicPart(Schema):
    """Kernels that are sized at run time. The arena and the estimate leave them out."""

    caused_by: list[str]
    """The nodes whose shapes first depend on values."""
    kernels: list[str]
    note: str


class ModelSummary(Schema):
    """A built model. Where it has gears, the figures are those of one, by default the largest."""

    url: str
    name: str
    target: str
    inputs: list[Port]
    outputs: list[Port]
    gears: list[GearSummary]
    submodels: list[SubmodelSummary]
    kernels: int
    streams: int
    events: int
    arena_bytes: int
    arena_lower_bound_bytes: int
    weight_bytes: int
    estimated_latency_us: float
    calibrated: bool
    """Whether the target's timing was fitted to measurements of the real chip."""
    dynamic: DynamicPart | None = None


class CompileReport(Schema):
    model_id: Digest
    cached: bool
    assignments: list[Assignment]
    """One row for each top-level node, in the request's order."""
    model: ModelSummary
