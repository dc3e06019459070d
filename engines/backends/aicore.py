"""The cube units: matrix products and convolutions."""

from collections.abc import Iterator

from engines.backends.engine import Engine, KernelBuilder, requires
from engines.ir.graph import Node
from engines.timing.costs import cube_cost
from schemas.targets import Target


@requires("the matrices are one of {cube_types}")
def cube_types(node: Node, target: Target) -> Iterator[str]:
    for index, value in enumerate(node.inputs):
        if value and index in node.op.cube_inputs and value.dtype not in target.cube_macs:
            yield f"input {index} is {value.dtype}"


aicore = Engine(
    "aicore",
    rank=1,
    has_kernel=lambda kind: kind.unit == "cube",
    builder=KernelBuilder("aicore", cube_cost, reads_only_types=True),
    constraints=(cube_types,),
)
