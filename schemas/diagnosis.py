"""What keeps a model off the cube and vector units, and what to do about it."""

from typing import Any

from schemas.base import Digest, Schema
from schemas.problems import Fault, Refusal
from schemas.report import Assignment


class NoSource(Refusal):
    title = "The model's source is not known"
    status = 409

    @classmethod
    def for_a_file(cls) -> Refusal:
        return cls.of(
            "no_source",
            "The model came as a built file, which does not hold the graph that it was built from. "
            "Compile that graph and use its model; to verify this one, name that as its source.",
        )


class UnknownNode(Refusal):
    title = "There is no such node"
    status = 404


class DeclaredInput(Schema):
    """An input as the file declares it."""

    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    """A name is a dimension for `dims`. A null needs the whole shape, in `shapes`."""
    optional: bool


class Unbound(Schema):
    """What the options still have to give a size."""

    dims: list[str] = []
    shapes: list[str] = []
    """Inputs."""


class FailedConstraint(Schema):
    """Why an engine does not take a node."""

    engine: str
    constraint: str | None
    """What the engine requires. Null where the cause is an option, a pin or a missing kernel."""
    actual: str


class Fallback(Schema):
    """Nodes that leave the cube and vector units for one cause."""

    engine: str
    """Where they run."""
    cause: str
    rejected: list[FailedConstraint]
    fix: str
    ops: dict[str, int]
    """How many of the nodes have each op."""
    nodes: list[str]


class CheckReport(Schema):
    """Everything that would not compile, or would fall back."""

    ok: bool
    """Whether it would compile."""
    name: str
    target: str
    inputs: list[DeclaredInput]
    dims: dict[str, int | None]
    """Every named dimension, with the size that the options give it."""
    unbound: Unbound
    file_options: dict[str, Any]
    """The options in a graph JSON file."""
    external_data: list[str]
    """The data files that the model names and the request lacks."""
    blockers: list[Fault]
    fallbacks: list[Fallback]
    ruled_out: list[str]
    """Why branches do not fit the bound sizes. It compiles, and a run that takes one fails."""
    assumptions: list[str]
    """What was assumed in order to look for fallbacks beyond the blockers."""
    unchecked: list[str]
    """Nodes that could not be placed even so."""


class Trial(Schema):
    """A real build with other options."""

    options: dict[str, Any]
    """Only those that change."""
    latency_us: float
    saving_us: float
    arena_bytes: int
    fallback_nodes: int
    """How many nodes still fall back, for any cause."""
    changes_results: bool
    """Whether it computes in other types, and so needs verifying."""


class CostedFallback(Fallback):
    cost_us: float
    """The simulated time of the nodes' kernels, and of their trips to the host."""
    share: float
    """Of the model's latency."""
    trials: list[Trial]
    """The options that remove this cause, fastest first."""


class Explanation(Schema):
    model_id: Digest
    target: str
    latency_us: float
    fallbacks: list[CostedFallback]
    """Costliest first."""
    advice: list[Trial]
    """The options that were found to make the model faster, fastest first."""


class NodeExplanation(Schema):
    """Why one node runs where it does, and why it has the kernel that it has."""

    assignment: Assignment
    why: list[str]
    rejected: list[FailedConstraint]
    fused_with: list[str]
    kernel_us: float
    """The simulated time of the kernels that do its work."""
    fix: str | None = None
    trials: list[Trial] = []
