"""The transformer library's ops in standard ONNX."""

from msgspec.structs import asdict

from engines.exporters.sketch import Inputs, Sketch, present
from engines.ir.graph import Value
from engines.ir.types import TensorType
from engines.ops import movement
from engines.ops.activations import Tanh
from engines.ops.elementwise import Add, Div, Max, Mul, Neg, Reciprocal, Sqrt
from engines.ops.logic import IsNaN, Where
from engines.ops.matmul import MatMul
from engines.ops.recognised import MaskedAttention, WideRotaryEmbedding
from engines.ops.reductions import ReduceMean
from engines.ops.rules import all_inputs
from engines.ops.softmax import Softmax
from engines.ops.transformer import Attention, RMSNormalization, RotaryEmbedding

_RMS_NORM_OPSET = 23


def rms_norm(op: RMSNormalization, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    """ONNX's own op does not give the inverse of the root."""
    data, scale = present(inputs)
    if count == 1 and add.may_use(_RMS_NORM_OPSET):
        return [add(RMSNormalization(**asdict(op)), data, scale)]
    stash = op.stash_type or "float32"
    x = data if data.dtype == "float64" else add.cast(data, stash)
    axes = add.constant(range(op.axis, 0 if op.axis < 0 else x.rank))
    mean = add(ReduceMean(), add(Mul(), x, x), axes)
    inverse = add(Reciprocal(), add(Sqrt(), add(Add(), mean, add.constant(op.epsilon, x.dtype))))
    result = add(Mul(), add.cast(add(Mul(), x, inverse), scale.dtype), scale)
    return [result, add.cast(inverse, stash)] if count > 1 else [result]


def wide_rotary(op: WideRotaryEmbedding, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    x, cos, sin = present(inputs)
    pairs = add.reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2)) if op.interleaved else x
    first, second = add.add(movement.Split(axis=-1, num_outputs=2, output_count=2), [pairs], 2)
    partners = add.reshape(add(movement.Concat(-1), add(Neg(), second), first), x.shape)
    return [add(Add(), add(Mul(), x, cos), add(Mul(), partners, sin))]


def masked_attention(op: MaskedAttention, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """The heads that share a key are taken as one head with more queries."""
    query, key, value, *masks = present(inputs)
    sizes = op.sizes(query, key, value)
    batch, heads, queries, keys = sizes.scores
    grouped = batch, key.shape[1], heads // key.shape[1] * queries
    scaled = add(Mul(), query, add.constant(op.scale, query.dtype)) if op.scale != 1 else query
    columns = add(movement.Transpose((0, 1, 3, 2)), key)
    scores = add(MatMul(), add.reshape(scaled, (*grouped, query.shape[3])), columns)
    # A mask that the precision left as float32 need not fit 16 bits.
    dtype = "float32" if any(mask.dtype == "float32" for mask in masks) else scores.dtype
    scores = add.cast(add.reshape(scores, sizes.scores), dtype)
    if op.softcap > 0:
        cap = add.constant(op.softcap, dtype)
        scores = add(Mul(), add(Tanh(), add(Div(), scores, cap)), cap)
    operands = iter(masks)
    for masking in op.maskings:
        if masking.startswith("fill"):
            condition, fill = next(operands), add.cast(next(operands), dtype)
            sides = (fill, scores) if masking == "fill_where" else (scores, fill)
            scores = add(Where(), condition, *sides)
        else:
            combine = {"add": Add, "multiply": Mul, "at_least": Max}[masking]
            scores = add(combine(), scores, add.cast(next(operands), dtype))
    weights = add(Softmax(), scores)
    if op.guarded:
        weights = add(Where(), add(IsNaN(), weights), add.constant(0, dtype), weights)
    result = add(MatMul(), add.reshape(add.cast(weights, value.dtype), (*grouped, keys)), value)
    return [add.reshape(result, (batch, heads, queries, sizes.value_depth))]


def rotary(op: RotaryEmbedding, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """Ours lets all of a batch share its angles."""
    x, *angles = present(inputs)
    for index in range(len(angles))[2 if len(angles) > 2 else 0 :]:
        angles[index] = _expanded(angles[index], (x.shape[0], *angles[index].shape[1:]), add)
    return [add(op, x, *angles)]


def attention(op: Attention, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    """Runtimes want a mask of the query's type that has a row for each query and every key."""
    query, key, value, mask, *rest = all_inputs(inputs, 7)
    if mask and all(given.type.static for given in present(inputs)):
        _, _, queries, keys, _, _ = op.sizes(*inputs)
        mask = mask if mask.dtype == "bool" else add.cast(mask, query.dtype)
        covered = mask.shape[-1] if mask.rank else keys
        reach = keys if covered == 1 and op.broadcasts_over_keys else covered
        mask = _expanded(mask, (*mask.shape[:-2], queries, reach), add)
        if reach < keys:
            hidden = add.constant(False if mask.dtype == "bool" else "-inf", mask.dtype)
            pads = add.constant([0] * (2 * mask.rank - 1) + [keys - reach])
            mask = add(movement.Pad(), mask, pads, hidden)
        op = Attention(**asdict(op))
    return add.add(op, [query, key, value, mask, *rest], count)


def _expanded(value: Value, shape: tuple[int, ...], add: Sketch) -> Value:
    if value.shape == shape or not (value.type.static and TensorType("", shape).static):
        return value
    return add(movement.Expand(), value, add.constant(shape))
