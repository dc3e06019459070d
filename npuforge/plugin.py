"""What a plug-in imports to declare custom ops and engines."""

from engines.backends.engine import Engine, KernelBuilder, requires
from engines.catalog.declarations import custom_engine, custom_op
from engines.catalog.prototypes import diff
from engines.ir.graph import Node, Value
from engines.ir.prototype import Attribute, Port, Prototype, SubgraphSlot
from engines.ir.types import ShapeError
from engines.model.program import Cost
from engines.ops.python import Example, Operand
from schemas.targets import Target

__all__ = [
    "Attribute",
    "Cost",
    "Engine",
    "Example",
    "KernelBuilder",
    "Node",
    "Operand",
    "Port",
    "Prototype",
    "ShapeError",
    "SubgraphSlot",
    "Target",
    "Value",
    "custom_engine",
    "custom_op",
    "diff",
    "requires",
]
