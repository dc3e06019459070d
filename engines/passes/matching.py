"""What the rules that recognise patterns share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isfinite

from engines.ir.graph import Hints, Node, Value
from engines.ir.op import Op
from engines.ops.elementwise import Div, Mul
from engines.passes.context import Context
from engines.passes.precision import lowered_type
from engines.passes.rewriting import Builder
from engines.passes.sensitivity import FLOATS

_TOLERANCES = {"float16": 2**-9, "bfloat16": 2**-6}
"""A constant may be off by a rounding or two in its type, or in float32 by its sixth digit."""
_HINT_NAMES = Hints("pin", "stream label", "device", "redundant device", "precision")
_MOST_FACTORS = 4


def made_by(value: Value | None, *kinds: type[Op]) -> Node | None:
    node = value.producer if value else None
    return node if node and type(node.op) in kinds else None


def either_order(node: Node) -> Iterator[tuple[Value, Value]]:
    operands = node.operands
    if len(operands) == 2:
        yield operands[0], operands[1]
        yield operands[1], operands[0]


def number(value: Value) -> float | None:
    """The value of a constant with one element, if that is finite."""
    if value.constant and value.type.size == 1 and value.known:
        found = float(value.array().item())
        return found if isfinite(found) else None
    return None


def about(actual: float, wanted: float, dtype: str) -> bool:
    return abs(actual - wanted) <= abs(wanted) * _TOLERANCES.get(dtype, 1e-5)


def scaled_once(node: Node | None) -> tuple[Value, float] | None:
    """The tensor and the number of which this node makes the product."""
    if node is None or type(node.op) not in (Mul, Div):
        return None
    divides = type(node.op) is Div
    for data, other in either_order(node):
        if (factor := number(other)) and data.shape == node.outputs[0].shape:
            return data, 1 / factor if divides else factor
        if divides:
            break
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """What a value is a multiple of, looking only through results that have no other reader."""
    factor = 1.0
    for _ in range(_MOST_FACTORS):
        if value.uses > 1 or not (found := scaled_once(value.producer)):
            break
        value, factor = found[0], factor * found[1]
    return value, factor


def differing_hint(first: Hints, second: Hints) -> str:
    return next(str(name) for name, a, b in zip(_HINT_NAMES, first, second, strict=True) if a != b)


def would_fall_back(node: Node, context: Context) -> str | None:
    """Why work that joins this node would fall back, or need an engine that is excluded."""
    target, cube = context.target, node.op.unit == "cube"
    for engine in ("aicore", "vector") if cube else ("vector",):
        if engine in context.options.exclude_engines:
            return f"{engine} is excluded"
    dtype = lowered_type(node.operands[0].dtype, node.hints, context.options)
    if dtype not in (target.cube_macs if cube else target.vector_types):
        return f"the {node.op.unit} unit of {target.name} does not take {dtype}"
    return None


def replaceable(build: Builder, leaves: Sequence[Value], objection: str | None = None) -> bool:
    """Whether the nodes from these values to the root may become one. If not, it notes why."""
    nodes, reads = [build.root], Counter[Value]()
    for node in nodes:
        for value in node.operands:
            # Integers are shapes and axes, which are no part of a pattern.
            if value.producer and not (value.constant or value in leaves or "int" in value.dtype):
                if not reads[value] and value.producer not in nodes:
                    nodes.append(value.producer)
                reads[value] += 1
    objection = objection or _obstacle(nodes, reads)
    if objection:
        build.near_miss(nodes, objection)
    return not objection


def _obstacle(nodes: Sequence[Node], reads: Counter[Value]) -> str | None:
    root = nodes[0]
    result = root.outputs[0].type
    if result.dtype not in FLOATS:
        return f"it computes in {result.dtype}"
    if not result.static or not result.size:
        return "its tensors are empty or sized at run time"
    for node in nodes[1:]:
        if node.hints != root.hints:
            hint = differing_hint(node.hints, root.hints)
            return f"'{node.name}' and '{root.name}' differ in their {hint}"
        for value in node.outputs:
            if value.uses > reads[value]:
                return f"'{value.name}' is also read outside the pattern"
    return None
