"""Quantised ops against ONNX Runtime, and against exact integer arithmetic."""

from itertools import product

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.ops.single_node import Case, const, each, positive, real, whole
from tests.support import assert_same, build


def scaled(*shape, dtype="uint8", scale=0.02, seed=0):
    """A tensor with its scale and zero point."""
    return whole(*shape, dtype=dtype, seed=seed), *grid(scale, dtype)


def grid(scale, dtype="uint8"):
    return const(scale), const(117 if dtype == "uint8" else -5, dtype)


def narrow(*shape):
    """Weights of 7 bits, with which ONNX Runtime cannot saturate on any processor."""
    return whole(*shape, dtype="int8") // 2


@each(
    [
        *(
            Case("QuantizeLinear", real(40, times=3), *grid(0.02, t))
            for t in ("uint8", "int8", "int16")
        ),
        Case("QuantizeLinear", np.float32([0.5, 1.5, 2.5, -1, 1e9, np.inf]), const(1.0), opset=10),
        Case("QuantizeLinear", real(), *grid(0.1)),
        Case("QuantizeLinear", real(3, 4), positive(3, times=0.1), whole(3), axis=-2),
        Case("QuantizeLinear", real(3, 5), positive(3, 3, times=0.1), whole(3, 3), block_size=2),
        Case("DequantizeLinear", *scaled(3, 4), opset=10),
        Case("DequantizeLinear", whole(4, dtype="int32"), const([0.5])),
        Case("DequantizeLinear", whole(2, 3, 4), positive(3), whole(3)),
        Case("DequantizeLinear", whole(5, 2), positive(2, 2), axis=0, block_size=4),
        Case("com.microsoft::QuantizeLinear", real(9), *grid(0.001, "int16"), opset=13),
        Case("com.microsoft::DequantizeLinear", *scaled(9, dtype="int16"), opset=13),
        *(
            Case("DynamicQuantizeLinear", x, outputs=3)
            for x in (real(50), positive(9), real(4) * 0)
        ),
        Case("MatMulInteger", whole(2, 3, 700), narrow(700, 5), whole(), narrow(5)),
        Case("MatMulInteger", whole(9), whole(9, seed=1)),
        Case(
            "ConvInteger", whole(1, 80, 5, 5), whole(4, 40, 3, 3), whole(), whole(seed=1),
            pads=[1] * 4, group=2,
        ),
    ]
)  # fmt: skip
def test_conversions_and_integer_products(case):
    case.check()


def test_a_long_sum_of_the_largest_bytes_is_exact():
    a, b = whole(3, 20_000, below=4) + 252, whole(20_000, 2, below=4) + 252
    (result,) = Case("MatMulInteger", a, b).run()
    np.testing.assert_array_equal(result, a.astype(np.int64) @ b.astype(np.int64))


@pytest.mark.parametrize("channels", [20, 600, 4000])
def test_a_deep_convolution_of_large_bytes_is_exact(channels):
    data = 255 - whole(1, channels, 4, 4, below=8)
    weights = 255 - whole(2, channels, 3, 3, below=8)
    windows = np.lib.stride_tricks.sliding_window_view(data.astype(np.int64), (3, 3), (2, 3))
    expected = np.einsum("ncyxij,fcij->nfyx", windows, weights).astype(np.int32)
    np.testing.assert_array_equal(Case("ConvInteger", data, weights).run()[0], expected)


def test_a_zero_point_for_each_row():
    a, b, zero = whole(3, 3), whole(3, 2), whole(3)
    (result,) = Case("MatMulInteger", a, b, zero).run()
    np.testing.assert_array_equal(result, (a.astype(int) - zero[:, None]) @ b)


def requantizing(op, *inputs, **attributes):
    name = op if op in ("QLinearConv", "QLinearMatMul") else f"com.microsoft::{op}"
    return Case(name, *inputs, tolerance=1, **attributes)


BY_COLUMN = positive(6, times=0.01), np.zeros(6, np.int8)
ROWS = np.array([[4, 0], [-1, 2]])
BIAS = whole(6, dtype="int32", below=3000)


@each(
    [
        requantizing("QLinearMatMul", *scaled(2, 5, 30), narrow(30, 6), *BY_COLUMN, *grid(0.1)),
        requantizing(
            "QLinearConv", *scaled(2, 3, 6, 6), narrow(6, 3, 3, 3), *BY_COLUMN, *grid(0.1), BIAS,
            pads=[1] * 4,
        ),
        requantizing("QLinearConv", *scaled(1, 4, 20), *scaled(4, 1, 3), *grid(0.1), group=4),
        requantizing(
            "QGemm", *scaled(9, 30), narrow(6, 30), *BY_COLUMN, BIAS, *grid(0.1), transB=1,
            alpha=0.5,
        ),
        *(
            requantizing(
                op, *scaled(8, 9, dtype=t), *scaled(9, dtype=t, scale=0.0317), *grid(0.0473, t),
            )
            for op, t in product(["QLinearAdd", "QLinearMul"], ["uint8", "int8"])
        ),
        requantizing("QLinearSigmoid", *scaled(99), const(1 / 256), None),
        requantizing("QLinearLeakyRelu", *scaled(99), *grid(0.0131), alpha=0.2),
        requantizing(
            "QLinearSoftmax", *scaled(4, 3, 9), const(1 / 256), const(0, "uint8"), axis=1, opset=13,
        ),
        requantizing(
            "QLinearConcat", *grid(0.031), *scaled(5, 9), *scaled(5, 4, scale=0.043), axis=1,
        ),
        requantizing(
            "QLinearWhere", real(5, 9) > 0, *scaled(5, 9), *scaled(9, scale=0.043), *grid(0.031),
        ),
        *(
            requantizing(op, *scaled(2, 5, 6, 7), *grid(0.0131), channels_last=last, **settings)
            for last in (0, 1)
            for op, settings in [
                ("QLinearGlobalAveragePool", {}),
                ("QLinearAveragePool", {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
            ]
        ),
    ]
)  # fmt: skip
def test_quantized_results(case):
    case.check()
    assert build(case.model()[0]).row("it")["engine"] in ("aicore", "vector")


def n_bits(bits, zeros=None, *rest):
    inputs = real(2, 3, 80), const(whole(6, 3, 4 * bits)), const(positive(18, times=2.0**-bits))
    sizes = {"K": 80, "N": 6, "block_size": 32, "bits": bits}
    return Case("com.microsoft::MatMulNBits", *inputs, zeros, *rest, **sizes)


@each(
    [
        Case("com.microsoft::QGemm", *scaled(30, 4), narrow(30, 6), *BY_COLUMN, transA=1),
        Case(
            "com.microsoft::DynamicQuantizeMatMul", real(2, 3, 30), narrow(30, 6), *BY_COLUMN,
            real(6),
        ),
        Case(
            "com.microsoft::MatMulIntegerToFloat", whole(3, 30), narrow(30, 6), const(0.01),
            BY_COLUMN[0], whole(), BY_COLUMN[1], real(6),
        ),
        *(n_bits(bits) for bits in (2, 4, 8)),
        *(
            n_bits(bits, const(whole(6, width)), None, real(6))
            for bits, width in [(2, 1), (4, 2), (8, 3)]
        ),
        *(
            Case(
                "com.microsoft::GatherBlockQuantized", table, ROWS, scales, zeros, block_size=16,
                **rest,
            )
            for table, scales, zeros, rest in [
                (const(whole(5, 24)), positive(5, 3), None, {}),
                (const(whole(5, 24)), positive(5, 3), whole(5, 2), {}),
                (const(whole(5, 32)), positive(5, 2), whole(5, 2), {"bits": 8}),
                (const(whole(5, 32), "uint4"), positive(5, 2), None, {}),
                (
                    const(whole(32, 3), "int4"), positive(2, 3), const(whole(2, 3), "int4"),
                    {"quantize_axis": 0},
                ),
            ]
        ),
        *(
            Case(
                "com.microsoft::DynamicQuantizeLSTM", real(3, 2, 5), narrow(2, 5, 16),
                narrow(2, 4, 16), real(2, 32), *[None] * 4,
                *[positive(*shape, times=0.01), np.zeros(shape, np.int8)] * 2,
                hidden_size=4, direction="bidirectional", outputs=3,
            )
            for shape in [(2,), (2, 16)]
        ),
        n_bits(4, const(positive(18, times=8))),
        n_bits(4, None, const(whole(80, dtype="int32", below=3))),
    ]
)  # fmt: skip
def test_real_results_of_quantized_weights(case):
    case.check()


@pytest.mark.parametrize(
    ("layout", "elements", "size"),
    [
        ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22), ("q5_1", 32, 24), ("q8_0", 32, 34),
        ("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110), ("q4_k", 256, 144),
        ("q5_k", 256, 176), ("q6_k", 256, 210), ("q8_k", 256, 292), ("iq4_nl", 32, 18),
        ("iq4_xs", 256, 136), ("tq1_0", 256, 54), ("tq2_0", 256, 66), ("mxfp4", 32, 17),
        ("q1_0", 128, 18), ("q2_0", 64, 18), ("iq2_xs", 256, 74),
    ],
)  # fmt: skip
def test_gguf_blocks_decode_as_in_the_reference(layout, elements, size):
    settings = {"format": f"gguf:{layout}", "shape": [3, 2 * elements], "opset": 29}
    model, feeds = Case("DequantizePacked", whole(6 * size), **settings).model()
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    built = build(model)
    assert_same(built.run(feeds), {"out0": expected}, rtol=0, atol=0)
    assert (built.row("it")["engine"] == "host_cpu") == (layout == "iq2_xs")
