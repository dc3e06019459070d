"""Graph JSON, and the other ways to name what is to be compiled."""

import re
from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from schemas.base import Digest, Schema
from schemas.tensors import Tensor, canonical_dtype

DEFAULT_OPSET = 21

Version = Annotated[int, Field(ge=1, lt=2**31)]


def canonical_type(name: str) -> str:
    """The name of a tensor's type, or of a container: `seq(float32)`, `map(int64,float32)`."""
    if found := re.fullmatch(r"(seq|optional)\((.{1,200})\)", name):
        return f"{found[1]}({canonical_type(found[2])})"
    if found := re.fullmatch(r"map\((\w+), ?(.{1,200})\)", name):
        return f"map({canonical_dtype(found[1])},{canonical_type(found[2])})"
    return canonical_dtype(name)


class Input(Schema):
    name: str
    dtype: Annotated[str, AfterValidator(canonical_type)]
    shape: list[Annotated[int, Field(ge=-1, lt=2**63)] | str | None] | None
    """Sizes, or names that `dims` binds. -1 or null is a size that `shapes` gives, and a shape
    that is null leaves it the rank too."""


class Constant(Tensor):
    name: str
    placeholder: bool = False
    """A type with no values: the model is planned and timed, and cannot be run."""

    def _value_forms(self) -> int:
        return super()._value_forms() + self.placeholder


# A plain dict is several times cheaper than a model, and a graph may hold 100,000.
@with_config(ConfigDict(extra="forbid", use_attribute_docstrings=True))
class Node(TypedDict):
    name: NotRequired[str | None]
    op: str
    """An ONNX op, or a custom one. `domain::Name` names an op of another domain."""
    inputs: list[str]
    """Tensor names; "" stands for an absent optional input."""
    outputs: list[str]
    attrs: NotRequired[dict[str, Any]]
    engine: NotRequired[str | None]
    """Pins the node to an engine."""
    stream_label: NotRequired[str | None]
    """Equal labels share a stream, and different labels get different ones."""
    logic_device_id: NotRequired[str | None]
    redundant_logic_device_id: NotRequired[str | None]


class Subgraph(Schema):
    """The value of a graph attribute. It may read the tensors of the graphs around it."""

    name: str = "graph"
    inputs: list[Input | str] = []
    """A bare name takes its type from the node that owns the subgraph."""
    constants: list[Constant] = []
    nodes: list[Node]
    outputs: list[str]


class Function(Subgraph):
    """An op that this graph defines for itself. It reads nothing but its inputs.

    An attribute of one of its nodes may be `{"ref": NAME}`: the caller's attribute of that name.
    """

    name: str
    """What nodes give as their `op`."""
    attrs: dict[str, Any] = {}
    """Its attributes, each with its default, or null for none."""
    opsets: dict[str, Version] = {}
    """Where they are not the graph's. ONNX's own domain is ""."""


class Graph(Schema):
    """A graph, and a complete request to compile it."""

    json_schema: str | None = Field(default=None, alias="$schema")
    """For editors; it has no effect."""
    name: str = "graph"
    opset: int = DEFAULT_OPSET
    """The ONNX opset that gives the ops their meaning."""
    opsets: dict[str, Version] = {}
    """The opsets of other domains, such as ai.onnx.ml; by default their newest."""
    functions: list[Function] = []
    inputs: list[Input]
    constants: list[Constant] = []
    nodes: list[Node]
    """In any order."""
    outputs: list[str]
    logic_device_id: str | None = None
    """The default for the nodes."""
    redundant_logic_device_id: str | None = None
    options: dict[str, Any] = {}
    """As the Options schema. They are checked with the graph, so all faults come together."""


class Source(Schema):
    """The blobs that hold what is to be compiled."""

    format: Literal["onnx", "json"]
    digest: Digest
    external_data: dict[str, Digest] = {}
    """An ONNX model's data files, by the location that the model names."""
