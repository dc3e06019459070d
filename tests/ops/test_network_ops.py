"""Products, convolutions, pools, norms and recurrent layers against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest

from tests.ops.single_node import Case, const, each, positive, real, whole
from tests.support import build, faults


@each(
    [
        *(
            Case("MatMul", real(*a), real(*b, seed=1))
            for a, b in [
                ((3,), (3,)), ((3,), (2, 3, 4)), ((2, 5, 3), (3,)), ((2, 1, 4, 3), (5, 3, 2)),
                ((2, 3, 4), (4, 5)), ((0, 3), (3, 4)), ((2, 0), (0, 3)), ((2, 0, 3), (3, 1)),
            ]
        ),
        Case("MatMul", real(4, 9, dtype="float64"), real(9, 2, dtype="float64"), tolerance=1e-12),
        Case("MatMul", real(4, 9, dtype="float16"), real(9, 2, dtype="float16"), tolerance=2e-3),
        Case("MatMul", *(whole(4, 4, dtype="int32", below=2**20, seed=s) for s in (0, 1))),
        Case("MatMul", *(whole(4, 4, dtype="int64", below=2**30, seed=s) for s in (0, 1))),
        Case("Gemm", real(3, 2), real(4, 3), real(2, 1), transA=1, transB=1, alpha=0.5, beta=2.0),
        Case("Gemm", real(2, 3), real(3, 4), real(4), opset=7),
        Case("Gemm", real(2, 3), real(3, 4), np.full(4, np.nan, np.float32), beta=0.0),
        Case("Gemm", real(2, 0), real(0, 4), real()),
        *(
            Case("Einsum", *(real(*s, seed=i) for i, s in enumerate(shapes)), equation=equation)
            for equation, *shapes in [
                ("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
                ("ij,jk,kl", (2, 3), (3, 4), (4, 2)),
                ("...ij,...jk->...ik", (2, 1, 3, 4), (1, 5, 4, 2)), ("...ii->...i", (2, 3, 3)),
                ("ba", (2, 3)), ("i,j->ij", (3,), (4,)), (",i->i", (), (3,)), ("ij->", (2, 3)),
                ("ij,jk->ik", (0, 3), (3, 2)),
            ]
        ),
    ]
)  # fmt: skip
def test_products(case):
    case.check()


def test_an_einsum_is_cube_work_only_where_it_holds_a_product():
    for equation, engine in ("ij,jk->ik", "aicore"), ("ij,ij->ij", "vector"):
        model, _ = Case("Einsum", real(64, 64), real(64, 64), equation=equation).model()
        assert build(model).row("it")["engine"] == engine


@each(
    [
        Case("Conv", real(*data), real(*weights, times=0.1), group=data[1] // weights[1], **more)
        for data, weights, more in [
            ((2, 40, 60, 50), (40, 1, 3, 3), {"pads": [1, 0, 2, 1]}),
            ((1, 2, 401, 403), (2, 1, 5, 3), {"strides": [2, 2], "dilations": [1, 2]}),
            ((1, 6, 20, 40), (12, 1, 3, 2), {"strides": [3, 1]}),
            ((2, 8, 9, 10, 30), (8, 2, 2, 3, 3), {"pads": [1] * 6}),
            ((1, 16, 9001), (16, 16, 7), {"dilations": [12], "pads": [36, 5]}),
            ((2, 64, 9001), (1, 64, 4), {"strides": [2]}),
        ]
    ]
)
def test_convolutions_with_few_filters_in_a_group(case):
    case.check()


def windows(count, seed):
    """Seeded geometries of rank 1 to 3, whose windows fit their input."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        rank = index % 3 + 1
        kernel, strides, dilations = rng.integers(1, [[4], [4], [3]], (3, rank))
        sizes = (kernel - 1) * dilations + rng.integers(1, 7, rank)
        settings = {"kernel_shape": kernel.tolist(), "strides": strides.tolist()}
        if mode := [None, None, "SAME_UPPER", "SAME_LOWER", "VALID"][index % 5]:
            # ONNX Runtime ignores dilations under auto_pad, and crops if the stride is the larger.
            settings |= {"auto_pad": mode, "strides": np.minimum(strides, kernel).tolist()}
        else:
            pads = rng.integers(0, np.tile(kernel, 2))
            settings |= {"pads": pads.tolist(), "dilations": dilations.tolist()}
        yield sizes.tolist(), kernel.tolist(), settings


@each(
    [
        *(
            Case(
                op, real(2, 4, *sizes), real(*filters, *kernel), real(bias), group=group,
                **settings,
            )
            for index, (sizes, kernel, settings) in enumerate(windows(20, 0))
            for group in [(1, 2, 4, 4)[index % 4]]
            for op, filters, bias in [
                ("Conv", (8 - 4 * (index % 2), 4 // group), 8 - 4 * (index % 2)),
                ("ConvTranspose", (4, 2), 2 * group),
            ]
        ),
        Case("Conv", real(2, 32, 50, 47), real(8, 32, 3, 3, times=0.1), pads=[1] * 4, opset=7),
        Case("Conv", real(2, 70, 40, 40), real(70, 1, 3, 3), pads=[1] * 4, group=70),
        Case("Conv", real(2, 3, 6, 7), real(3, 1, 1, 3), group=3, dilations=[1, 2]),
        Case("Conv", real(1, 4, 4, 5, 6), real(2, 2, 2, 3, 2), group=2, pads=[0, 1, 2, 1, 0, 0]),
        Case("Conv", real(1, 20, 9000), real(6, 20, 5, times=0.3), dilations=[3]),
        Case("Conv", real(3, 5, 4, 4), real(2, 5, 1, 1), pads=[1, 0, 2, 1]),
        Case("Conv", real(0, 2, 5, 5), real(3, 2, 3, 3)),
        Case(
            "ConvTranspose", real(1, 2, 3, 4), real(2, 3, 3, 3), strides=[3, 2],
            output_padding=[2, 1],
        ),
        Case(
            "ConvTranspose", real(1, 2, 3, 4), real(2, 3, 3, 3), strides=[2, 2],
            output_shape=[6, 8],
        ),
        Case("ConvTranspose", real(1, 2, 3), real(2, 3, 2), strides=[3], auto_pad="SAME_UPPER"),
        Case(
            "Col2Im", real(2, 12, 12), const([5, 6]), const([2, 3]), strides=[2, 1],
            pads=[1, 0, 0, 0],
        ),
        Case(
            "DeformConv", real(2, 4, 5, 6), real(6, 2, 2, 3), real(2, 24, 3, 4), real(6),
            positive(2, 12, 3, 4), group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 0],
        ),
    ]
)  # fmt: skip
def test_convolutions(case):
    case.check()


@each(
    [
        *(
            Case(op, real(2, 3, *sizes), ceil_mode=index % 2, **settings, **extra)
            for index, (sizes, _, settings) in enumerate(windows(15, 1))
            for op, extra in [
                ("MaxPool", {"outputs": 2, "storage_order": index // 2 % 2}),
                ("AveragePool", {"count_include_pad": index // 2 % 2}),
                ("LpPool", {"p": index % 3 + 1}),
            ]
        ),
        Case(
            "AveragePool", real(1, 1, 8), kernel_shape=[3], strides=[2], ceil_mode=1,
            count_include_pad=1,
        ),
        Case("MaxPool", whole(1, 2, 5, 5, below=2), kernel_shape=[2, 2], pads=[1] * 4),
        Case(
            "MaxPool", whole(1, 2, 5, 5, dtype="int8"), kernel_shape=[3, 3], pads=[1] * 4,
            outputs=2,
        ),
        Case("MaxPool", real(0, 2, 5, 5), kernel_shape=[2, 2], opset=7),
        Case("GlobalAveragePool", real(2, 3, 4, 5, 2)),
        Case("GlobalMaxPool", real(2, 3, 7)),
        Case("GlobalLpPool", real(2, 3, 4, 5), p=3, opset=11),
        Case("MaxUnpool", real(1, 1, 2), np.array([[[1, 2]]]), kernel_shape=[2], strides=[2]),
        Case(
            "MaxUnpool", real(1, 2, 1), np.array([[[1], [3]]]), const([1, 2, 3]), kernel_shape=[2],
        ),
    ]
)  # fmt: skip
def test_pools(case):
    case.check()


def statistics(*shape):
    return real(*shape), real(*shape, seed=1), real(*shape, seed=2), positive(*shape)


@each(
    [
        *(Case("BatchNormalization", real(2, 3, 4), *statistics(3), opset=v) for v in (7, 9, 15)),
        Case("BatchNormalization", real(2, 3, 4), *statistics(3, 4), spatial=0, opset=7),
        Case("BatchNormalization", real(5, 3), *statistics(3), epsilon=0.1),
        Case("BatchNormalization", real(2, 3, 4), *statistics(3), training_mode=1, outputs=3),
        Case("LayerNormalization", real(2, 3, 4), real(3, 4), real(4), axis=1, outputs=3),
        Case("LayerNormalization", real(0, 4), real(4)),
        Case("InstanceNormalization", real(2, 3, 4, 5), real(3), real(3, seed=1)),
        Case("GroupNormalization", real(2, 6, 5), real(6), real(6, seed=1), num_groups=2),
        Case("LpNormalization", real(3, 4) * np.float32([0, 1, 1, 1]), axis=0, p=1, opset=11),
        Case("LpNormalization", real(3, 4), opset=11),
        Case("MeanVarianceNormalization", real(3, 2, 4, 4), opset=13),
        Case("LRN", real(2, 7, 3, 3), size=5, alpha=0.3, bias=2.0),
        Case("LRN", real(1, 2, 3, 3), size=7, alpha=0.3),
        *(
            Case(op, real(2, 3, 4, times=times), opset=opset, **axis)
            for op, opset in product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13])
            for times, axis in [(1, {}), (100, {"axis": 0}), (3, {"axis": -2})]
        ),
        Case("Softmax", real(3, 5) + np.float32([[0], [-95], [-1e4]])),
        Case("Softmax", real(0, 5)),
    ]
)
def test_norms(case):
    case.check()


def recurrent(op, direction="forward", lengths=None, **attributes):
    gates, ways = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 1 + (direction == "bidirectional")
    weights = real(ways, gates * 4, 2), real(ways, gates * 4, 4, times=0.5), real(ways, gates * 8)
    inputs = [real(5, 3, 2), *weights, lengths and np.int32(lengths), real(ways, 3, 4)]
    inputs += [real(ways, 3, 4, seed=1), real(ways, 12)] if op == "LSTM" else []
    outputs = 2 + (op == "LSTM")
    return Case(op, *inputs, outputs=outputs, hidden_size=4, direction=direction, **attributes)


@each(
    [
        *(
            recurrent(op, *settings, **attributes)
            for op in ("RNN", "GRU", "LSTM")
            for *settings, attributes in [
                ("forward", {"opset": 7}),
                ("reverse", [5, 2, 3], {"clip": 0.7}),
                ("bidirectional", [1, 0, 4], {}),
            ]
        ),
        recurrent("GRU", linear_before_reset=1),
        recurrent(
            "GRU", activations=["Sigmoid", "ScaledTanh"], activation_alpha=[0.5],
            activation_beta=[2.0],
        ),
        recurrent("LSTM", input_forget=1),
        recurrent(
            "LSTM", activations=["HardSigmoid", "LeakyRelu", "Softsign"],
            activation_alpha=[0.3, 0.1], activation_beta=[0.4],
        ),
        Case("LSTM", real(2, 1, 3), real(1, 8, 3), real(1, 8, 2), hidden_size=2),
    ]
)  # fmt: skip
def test_recurrent_layers(case):
    case.check()


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("MatMul", real(2, 3), real(4, 5)), "cannot be multiplied"),
        (Case("Gemm", real(2, 3), real(3, 5), real(4)), "C must broadcast to [2, 5]"),
        (Case("Conv", real(1, 3, 5), real(2, 4, 3)), "has 3 channels"),
        (Case("Conv", real(1, 3, 2), real(2, 3, 3)), "does not fit"),
        (Case("Conv", real(1, 3, 5), real(2, 3, 3), strides=[0]), "strides"),
        (Case("Conv", real(1, 3, 5), real(2, 3, 3), group=0), "0 equal parts"),
        (Case("Conv", real(1, 3, 5), real(2, 3, 3), auto_pad="SAME"), "SAME_UPPER"),
        (Case("MaxPool", real(1, 3, 5, 5), kernel_shape=[2]), "needs 2 entries"),
        (Case("Softmax", real(2, 3), axis=2), "axis 2"),
        (Case("Einsum", real(2, 3), equation="ij->k"), "name an input's axis"),
        (Case("Resize", real(2, 3), None, const([1.0, 2.0]), mode="area"), "nearest, linear"),
        (Case("Resize", real(2, 3)), "exactly one of scales and sizes"),
        (recurrent("GRU", activations=["Sigmoid", "Swish"]), "an activation must be one of"),
        (Case("QuantizeLinear", real(2, 3), positive(2)), "the scale must have the shape [3]"),
    ],
    ids=str,
)
def test_a_bad_node_is_refused_when_compiled(case, words):
    (fault,) = faults(case.model()[0])
    assert fault.node == "it"
    assert words in fault.message
