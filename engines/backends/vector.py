"""The vector units: lane-wise arithmetic, reductions and data movement."""

from collections.abc import Iterator

from engines.backends.engine import Engine, KernelBuilder, requires
from engines.ir.dtypes import ITEM_BYTES
from engines.ir.graph import Node
from engines.ir.op import Op
from engines.timing.costs import vector_cost
from schemas.targets import Target


def _does_arithmetic(kind: type[Op]) -> bool:
    return kind.unit == "vector" and not kind.any_type


@requires("arithmetic is on one of {vector_types}", _does_arithmetic)
def arithmetic_types(node: Node, target: Target) -> Iterator[str]:
    first = next(iter(node.operands), node.outputs[0])
    # Quantising ops work in the float type on one side, and only convert on the other.
    dtypes = {first.dtype, node.outputs[0].dtype}
    floats = {dtype for dtype in dtypes if dtype in ("float16", "bfloat16", "float32", "float64")}
    for dtype in sorted(floats or {first.dtype}):
        if dtype not in target.vector_types:
            yield f"it computes in {dtype}"


@requires("elements are numbers or truth values")
def fixed_width_elements(node: Node, target: Target) -> Iterator[str]:
    for dtype in sorted({value.dtype for value in node.operands + node.outputs}):
        if dtype == "string" or dtype not in ITEM_BYTES:
            yield f"it handles {dtype}"


@requires("an output's size follows from the inputs' shapes", lambda kind: kind.sized_by_values)
def sized_by_shapes(node: Node, target: Target) -> Iterator[str]:
    yield "the output's size depends on the values"


vector = Engine(
    "vector",
    rank=2,
    has_kernel=lambda kind: kind.unit in ("vector", "move", "view") or kind.sized_by_values,
    builder=KernelBuilder("vector", vector_cost, reads_only_types=True),
    constraints=(arithmetic_types, fixed_width_elements, sized_by_shapes),
)
