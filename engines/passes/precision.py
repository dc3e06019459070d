"""Gives each node its float type, and casts between them. Inputs and outputs keep theirs."""

from collections.abc import Container, Sequence

from engines.ir.constants import Constant
from engines.ir.dtypes import HALF_TYPES, ITEM_BYTES
from engines.ir.graph import NO_HINTS, Graph, Hints, Node, Value
from engines.ops.casts import Cast
from engines.ops.elementwise import Mul
from engines.ops.narrowing import SaturatingCast
from engines.ops.recognised import MaskedAttention
from engines.passes.context import Context, prune
from engines.passes.decisions import deciding_nodes
from engines.passes.overrides import FOLLOW, KEEP
from engines.passes.sensitivity import FLOATS, is_outer_product, sensitive_nodes
from schemas.options import Options

_HALVES = {"origin": None, "fp16": "float16", "bf16": "bfloat16", "mixed": "float16"}
_BLACK_LIST = frozenset(
    {"Exp", "Expm1", "Log", "Log1p", "Pow", "Reciprocal", "Softplus", "Sinh", "Cosh", "Tan", "Mod"}
    | {"Softmax", "LogSoftmax", "CumProd", "LogCumSumExp"}
)
"""Under `mixed` these keep their type. The white list is the cube's ops."""
_NEVER_LOWERED = frozenset({"AffineGrid", "BitCast", "CastLike", "DFT", "OneHot", "STFT"})
_DATA_ONLY = frozenset(
    {"Resize", "Upsample", "GridSample", "RoiAlign", "MaxRoiPool", "BatchNormalization"}
)
"""Their other inputs are coordinates or statistics."""
_ANY = range(1 << 30)


def choose_precision(graphs: Sequence[Graph], context: Context) -> None:
    """`graphs` are a graph's bodies, and last the graph itself."""
    lowers = context.options.precision != "origin"
    deciding = deciding_nodes(graphs, context.target) if lowers else set()
    for graph in graphs:
        _retype(graph, deciding, context)


def _retype(graph: Graph, deciding: Container[Node], context: Context) -> None:
    options = context.options
    half = _HALVES[options.precision]
    sensitive = sensitive_nodes(graph, half)
    if not (half or sensitive or options.node_precision or options.op_precision):
        return
    types = _Retyping(context)
    for node in graph.nodes:
        wanted = node.hints.precision
        if wanted:
            node.hints = node.hints._replace(precision=None)
        if (node in sensitive or node in deciding) and wanted in (None, FOLLOW, KEEP):
            wanted = "float32" if node in sensitive else KEEP
            if is_outer_product(node) and not _stays_a_product(node, context):
                node.op = Mul()
        elif wanted is None:
            wanted = _default(node, half, mixed=options.precision == "mixed")
        types.add(node, _followed(node) if wanted == FOLLOW else wanted)
    graph.outputs = [types.as_output(value) for value in graph.outputs]
    graph.nodes = types.nodes
    prune(graph, context, "precision")


def lowered_type(dtype: str, hints: Hints, options: Options) -> str:
    """The type in which a node will run, unless it is sensitive or follows its inputs."""
    wanted = hints.precision or _HALVES[options.precision]
    return wanted if wanted in FLOATS and dtype in FLOATS else dtype


def _stays_a_product(node: Node, context: Context) -> bool:
    """An outer product that the cube cannot take in float32 is the vector unit's to multiply."""
    return node.hints.engine is not None or "float32" in context.target.cube_macs


def _default(node: Node, half: str | None, *, mixed: bool) -> str:
    if half is None:
        return KEEP
    if node.op.unit == "view":
        return FOLLOW
    if not mixed or node.op.unit == "cube":
        return half
    return KEEP if node.op.op_name in _BLACK_LIST else FOLLOW


def _followed(node: Node) -> str:
    """A 16-bit type, if any tensor that the node reads has one."""
    varying = (value.dtype for value in node.inputs if value and not value.constant)
    return next((dtype for dtype in varying if dtype in HALF_TYPES), KEEP)


def _retyped_inputs(node: Node) -> Container[int]:
    """The positions of the float inputs that take the node's type."""
    op = node.op
    if op.unit in ("scalar", "host") or op.library not in ("basic", "transformer"):
        return ()
    if op.random or op.op_name in _NEVER_LOWERED:
        return ()
    if op.op_name in _DATA_ONLY:
        return (0,)
    if op.unit in ("cube", "vector") and not op.any_type:
        # Beside quantised data a float may be a scale, which is often too small for 16 bits.
        for value in node.inputs + node.outputs:
            if value and ITEM_BYTES.get(value.dtype) == 1 and value.dtype != "bool":
                return op.cube_inputs if op.unit == "cube" else ()
    return _ANY


def _exact_mask(value: Value) -> bool:
    """A mask is added in float32, so clamping it pays only where that halves a weight."""
    return value.constant is None or value.type.size == 1


class _Retyping:
    """Takes a graph's nodes in order, and lists them again with casts between them."""

    def __init__(self, context: Context) -> None:
        self.nodes: list[Node] = []
        self._inference = context.inference
        self._original: dict[Value, str] = {}
        self._casts: dict[tuple[Value | Constant, str, Hints], Value] = {}

    def add(self, node: Node, dtype: str) -> None:
        retyped = () if dtype == KEEP else _retyped_inputs(node)
        changed = False
        for index, value in enumerate(() if isinstance(node.op, Cast) else node.inputs):
            if value and value.dtype in FLOATS:
                original = self._original.get(value, value.dtype)
                wanted = dtype if index in retyped else original
                if index > 2 and isinstance(node.op, MaskedAttention) and _exact_mask(value):
                    wanted = value.dtype
                changed |= wanted != original
                if value.dtype != wanted:
                    node.inputs[index] = self._cast(value, wanted, node.hints)
        if changed:
            given = node.op.infer_dtype(*node.inputs)
            for index, value in enumerate(node.outputs):
                result = given if isinstance(given, str) else given[index]
                if result != value.dtype:
                    self._original[value] = value.dtype
                    value.type, value.constant = value.type._replace(dtype=result), None
        self.nodes.append(node)

    def as_output(self, value: Value) -> Value:
        if value not in self._original:
            return value
        assert value.producer
        result = self._cast(value, self._original[value], value.producer.hints)
        if result.name == f"{value.name}:{result.dtype}":
            result.name, value.name = value.name, f"{value.name}:{value.dtype}"
        return result

    def _cast(self, value: Value, dtype: str, hints: Hints) -> Value:
        weight = None if value.producer else value.constant
        hints = NO_HINTS if weight else hints._replace(engine=None)
        maker = value.producer
        widened = maker and isinstance(maker.op, Cast) and value.dtype == "float32"
        if maker and widened and maker.hints == hints and maker.operands[0].dtype == dtype:
            return maker.operands[0]
        key = (weight or value, dtype, hints)
        if key not in self._casts:
            lowered = dtype in HALF_TYPES and dtype != self._original.get(value)
            name = f"{value.name}:{dtype}"
            node = Node(name, SaturatingCast(dtype) if lowered else Cast(dtype), [value], (), hints)
            if weight:
                self._inference.add_outputs(node, [name])
                node.outputs[0].producer = None
            else:
                node.outputs = [Value(name, value.type._replace(dtype=dtype), node)]
                self.nodes.append(node)
            self._casts[key] = node.outputs[0]
        return self._casts[key]
