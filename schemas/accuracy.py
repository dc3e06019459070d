"""Whether a built model still gives the right numbers, and the types that keep them so."""

from typing import Annotated, Any, Literal

from pydantic import Field

from schemas.base import Schema
from schemas.tensors import Tensor

Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seed = Annotated[int, Field(ge=0)]


class VerifyRequest(Schema):
    inputs: dict[str, Tensor] = {}
    """Those that are left out, and have no default, are drawn from `seed`."""
    seed: Seed = 0
    tolerance: Tolerance | None = None
    """The largest relative error. By default it suits the narrowest type in the model."""
    all_tensors: bool = False
    """List every tensor that was compared."""


class TensorError(Schema):
    """How far a tensor of the built model is from the unoptimised graph's."""

    tensor: str
    node: str | None
    """The node that writes it."""
    kernel: str | None
    dtype: str
    """Its type in the built model."""
    max_error: float | None
    """The largest absolute error. Null where the shapes, or the infinities and NaNs, differ."""
    relative_error: float | None
    """`max_error` over the reference's largest magnitude."""
    cosine: float | None
    within_tolerance: bool


class Overflow(Schema):
    """A tensor with infinities or NaNs, or that a cast clipped to its type's range."""

    tensor: str
    node: str | None
    """The node that writes it, or that it was cast for."""
    kernel: str | None
    dtype: str
    elements: int
    reference_magnitude: float
    """The largest finite magnitude in the reference."""
    in_reference: bool
    """The unoptimised graph has them too, so the cause lies in the graph or its inputs."""


class Verification(Schema):
    passed: bool
    """Whether every output is within the tolerance."""
    tolerance: float
    seeded: list[str]
    """The inputs that were drawn."""
    compared: int
    outputs: list[TensorError]
    first_drift: TensorError | None
    """The first tensor, in the graph's order, that is outside the tolerance."""
    first_overflow: Overflow | None
    tensors: list[TensorError] = []


class TuneRequest(Schema):
    samples: list[dict[str, Tensor]] = []
    """Sets of inputs. With none, one is drawn from `seed`."""
    seed: Seed = 0
    tolerance: Tolerance = 1e-2
    """The largest relative error of any output, on any sample."""
    precision: Literal["fp16", "bf16", "mixed"] | None = None
    """That of the other nodes. By default the model's own, or fp16 if that is `origin`."""
    max_builds: Annotated[int, Field(ge=1, le=1000)] = 60
    """After this many, the set is made no smaller."""


class Attempt(Schema):
    relative_error: float | None
    """The largest of any output. Null where one overflows."""
    latency_us: float
    fallback_nodes: int


class Tuning(Schema):
    met: bool
    """Whether `options` meet the tolerance."""
    tolerance: float
    options: dict[str, Any]
    """Whole, for a compile of the same file."""
    kept: list[str]
    """The nodes that stay in fp32."""
    nodes: int
    """In the whole graph."""
    before: Attempt
    """With none kept."""
    after: Attempt
    builds: int
    seeded: list[str]
