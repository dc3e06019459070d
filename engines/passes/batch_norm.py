"""BatchNormalization with known statistics is a scale and a shift for each channel."""

from engines.ir.graph import Node, Value
from engines.ops.convolution import Conv
from engines.ops.elementwise import Add, Div, Mul, Sqrt, Sub
from engines.ops.matmul import Gemm
from engines.ops.normalization import BatchNormalization
from engines.passes.no_ops import cast, reshape
from engines.passes.rewriting import Builder, rewriting_pass, rule


@rule(BatchNormalization)
def scale_and_shift(op: BatchNormalization, node: Node, build: Builder) -> Value | None:
    """The new weights are recipes over the old ones, which other nodes may go on using."""
    data, *statistics = node.operands
    known = all(value.constant for value in statistics) and data.type.static and data.rank > 1
    if op.training or not op.spatial or not known or len(node.outputs) > 1:
        return None
    wide = "float64" if data.dtype == "float64" else "float32"
    gamma, beta, mean, variance = (cast(build, value, wide) for value in statistics)
    deviation = build(Sqrt(), build(Add(), variance, build.constant(op.epsilon, wide)))
    scale = build(Div(), gamma, deviation)
    shift = build(Sub(), beta, build(Mul(), mean, scale))

    def along(axis: int, rank: int, value: Value) -> Value:
        return reshape(build, value, (data.shape[1],) + (1,) * (rank - axis - 1))

    convolution, dense = build.match(data, Conv), build.match(data, Gemm)
    found = convolution or dense
    if found and data.uses == 1 and all(value.constant for value in found[1].operands[1:]):
        product, (source, weights, *bias) = found[0], found[1].operands
        # FusedConv and FusedGemm end in an activation, which a scale cannot pass.
        if type(product) is Conv or (type(product) is Gemm and product.beta == 1):
            axis = 0 if isinstance(product, Conv) or product.transB else 1
            weights = build(Mul(), cast(build, weights, wide), along(axis, weights.rank, scale))
            if bias:
                shift = build(Add(), shift, build(Mul(), cast(build, bias[0], wide), scale))
            return build(
                product, source, cast(build, weights, data.dtype), cast(build, shift, data.dtype)
            )
    if data.dtype != wide:
        return None
    return build(Add(), build(Mul(), data, along(1, data.rank, scale)), along(1, data.rank, shift))


fold_batch_norm = rewriting_pass(
    "fold_batch_norm",
    "Folds BatchNormalization into the weights before it, or into a scale and a shift.",
    [scale_and_shift],
)
