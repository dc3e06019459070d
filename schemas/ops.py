"""Ops and engines as the catalog lists them, and as users define and check them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, Field, StringConstraints

from schemas.base import Digest, Schema
from schemas.graph import DEFAULT_OPSET, Constant, Node
from schemas.problems import Fault
from schemas.tensors import DTypeName, Size

OP_NAME = r"^([A-Za-z0-9_][A-Za-z0-9_.-]{0,127}::)?[A-Za-z_][A-Za-z0-9_.-]{0,127}$"
"""`Name`, or `domain::Name`."""

Arity = Literal["required", "optional", "variadic"]
AttributeType = Literal[
    "int", "float", "string", "bool", "tensor", "type",
    "ints", "floats", "strings", "bools", "tensors", "types", "int_lists", "opaque",
]  # fmt: skip
Name = Annotated[str, StringConstraints(min_length=1)]
Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="backslashreplace").decode())]
"""From a file's name or an exception, which may hold half of a surrogate pair."""


class PortSpec(Schema):
    name: Name
    type: str = "any"
    """A type symbol, the name of a type, or "any"."""
    arity: Arity = "required"
    homogeneous: bool = True
    """False where the entries of a variadic port may differ in type."""
    at_least: Size = 1
    """The fewest entries of a variadic port."""


class AttributeSpec(Schema):
    name: Name
    type: AttributeType
    default: Any = None
    required: bool = False


class SubgraphSpec(Schema):
    name: Name
    dynamic: bool = False
    """A dynamic slot holds a list of graphs, and a static one exactly one."""
    required: bool = True


class PrototypeSpec(Schema):
    """What an op takes and gives."""

    inputs: list[PortSpec]
    outputs: list[PortSpec]
    attributes: list[AttributeSpec] = Field(
        default=[], validation_alias=AliasChoices("attributes", "attrs")
    )
    subgraphs: list[SubgraphSpec] = []
    types: dict[str, list[str]] = {}
    """The types that each symbol allows. A symbol of no input takes the attribute of its name."""
    promotions: dict[str, list[str]] = {}
    """Symbols whose type is the promotion of other symbols' types."""


class GraphOp(PrototypeSpec):
    """An op that is defined by a graph of other ops."""

    name: str | None = None
    """If it is given, it must be the name in the path."""
    doc: str = ""
    opset: int = DEFAULT_OPSET
    constants: list[Constant] = []
    body: list[Node]
    """An attribute value `{"ref": "alpha"}` stands for the op's own attribute `alpha`."""
    replaces_builtin: bool = False


class KernelInfo(Schema):
    """One engine's kernel for an op."""

    engine: str
    kernel_lib: str
    compute_cost: int
    """Placement takes the lowest that accepts a node."""
    flag_partial: bool = False
    """The engine takes only some of the op's nodes: see `constraints`."""
    flag_async: bool = False
    """The host does not wait for the kernel."""
    is_atomic: bool = False
    """The kernel accumulates into outputs that must be cleared first."""
    file: str | None = None
    function: str | None = None
    constraints: list[str] = []
    types: dict[str, list[str]] = {}
    """By target, the types of the op's data that the kernel takes."""


class OpInfo(Schema):
    name: str
    kind: Literal["builtin", "function", "reference", "graph", "python"]
    """`builtin` has kernels of ours. `function` is expanded to ONNX's own body, and `reference` is
    run by onnx.reference on the host. `graph` and `python` are custom ops."""
    library: str
    version: str | None = None
    """Of a custom op."""
    replaces_builtin: bool = False
    doc: str = ""
    types: list[str]
    """The types that the op's data may have."""
    kernels: list[KernelInfo]


class OpList(Schema):
    generation: int
    ops: list[OpInfo]


class OpVersion(Schema):
    version: Digest
    created_at: float
    in_service: bool


class OpDetail(OpInfo):
    generation: int = 0
    prototype: PrototypeSpec
    definition: GraphOp | None = None
    uses: list[str] = []
    """The ops in the body of a `graph` op."""
    used_by: list[str] = []
    versions: list[OpVersion] = []
    """Newest first."""


class EngineInfo(Schema):
    name: str
    kernel_lib: str | None
    """Null for the engine whose nodes need no task."""
    builder: str | None
    """The function that costs its kernels."""
    compute_cost: int
    process_engine: str
    constraints: list[str]
    version: str | None = None
    """Of an engine from a plug-in."""
    file: str | None = None


class LibraryInfo(Schema):
    name: str
    doc: str
    ops: list[str]


class EngineList(Schema):
    generation: int = 0
    engines: list[EngineInfo]
    libraries: list[LibraryInfo]
    """In the order in which a name is searched."""


class PluginError(Schema):
    file: Text
    line: int | None = None
    message: Text


class OpChange(Schema):
    name: str
    version: Digest
    previous: Digest
    compatible: bool
    """Whether every node that fitted the old prototype fits the new one, with the same types."""
    differences: list[str]


class CatalogChange(Schema):
    """What a refresh, or any other change, did. An engine is named `engine:<name>`."""

    generation: int
    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    errors: list[PluginError] = []
    changes: list[OpChange] = []
    """One for each name in `changed`."""


class OpPlaced(CatalogChange):
    name: str
    version: Digest


class Rollback(Schema):
    version: Annotated[str, StringConstraints(strip_whitespace=True, min_length=6)] | None = None
    """A version, or the start of one. By default, the one that came before the present one."""


class CheckInput(Schema):
    name: str | None = None
    dtype: DTypeName
    shape: list[Size]
    data: Any = None
    """Makes the input a constant, as a Reshape's shape must be."""


class CheckRequest(Schema):
    """One node."""

    op: str
    inputs: list[CheckInput | None]
    """Null stands for an absent optional input."""
    attrs: dict[str, Any] = {}
    outputs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How many the node has. By default, as many as the op requires."""
    opset: int = DEFAULT_OPSET
    target: str = "ascend910b2"
    engine: str | None = None
    """Ask about this engine alone."""


class Verdict(Schema):
    engine: str
    supported: bool
    reasons: list[str]


class CheckOutput(Schema):
    dtype: str
    shape: list[int | None] | None


class CheckAnswer(Schema):
    generation: int = 0
    supported: bool
    engine: str | None = None
    """The cheapest that accepts the node. If it is expanded to several, the costliest of theirs."""
    op_version: str | None = None
    reasons: list[str] = []
    """Why the node is not supported."""
    engines: list[Verdict] = []
    outputs: list[CheckOutput] = []
    errors: list[Fault] = []
    """What is wrong with the node on any engine."""
