"""Products of dequantised tensors run in 8 bits."""

import numpy as np
import pytest
from onnx import numpy_helper, parser

from tests.ops.single_node import positive, real, whole
from tests.support import assert_same, build, run_ort

TARGETS = ["ascend910b2", "ascend910a", "ascend310p3"]


def qdq(body, x, w, scale_count=None, axis=0, bias_count=4):
    """A model whose `body` makes y from a, b and c: the dequantised input, weights and bias."""
    by_axis = () if scale_count is None else (scale_count,)
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        qdq (float[{",".join(map(str, x))}] x) => (y) {{
            q = QuantizeLinear(x, x_scale, x_zero)
            a = DequantizeLinear(q, x_scale, x_zero)
            b = DequantizeLinear<axis = {axis}>(w, w_scale, w_zero)
            c = DequantizeLinear<axis = 0>(bias, bias_scale)
            {body}
        }}""")
    constants = {
        "x_scale": np.float32(0.02),
        "x_zero": np.uint8(121),
        "w": whole(*w, dtype="int8"),
        "w_scale": positive(*by_axis, times=0.01),
        "w_zero": whole(*by_axis, dtype="int8", below=9),
        "bias": whole(bias_count, dtype="int32", below=900),
        "bias_scale": positive(bias_count, times=0.001),
    }
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    return model, {"x": real(*x)}


def integer_products(built):
    return [record for record in built.program.ops if record.kind.endswith("Integer")]


def run_checked(model, feeds, **options):
    built = build(model, **options)
    assert_same(built.run(feeds), run_ort(model, feeds), atol=2e-5)
    return built


LOWERED = {
    "conv": ("[it] y = Conv<pads = [1, 1, 1, 1]>(a, b, c)", (2, 3, 6, 6), (4, 3, 3, 3)),
    "conv by channel": ("[it] y = Conv<group = 2>(a, b, c)", (1, 4, 9), (4, 2, 3), 4),
    "matmul": ("[it] y = MatMul(a, b)", (2, 3, 8), (8, 4)),
    "matmul by column": ("[it] y = MatMul(a, b)", (2, 3, 8), (8, 4), 4, -1),
    "two activations": ("t = Transpose(a)\n [it] y = MatMul(a, t)", (3, 8), (1,)),
    "transposed weights": ("t = Transpose(b)\n [it] y = MatMul(a, t)", (3, 8), (4, 8), 4),
    "flattened": ("f = Flatten(a)\n [it] y = Gemm<transB = 1>(f, b, c)", (3, 2, 4), (4, 8), 4),
    "gemm": ("[it] y = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(a, b, c)", (8, 3), (8, 4), 4, 1),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", LOWERED)
def test_the_product_runs_on_the_cube_in_integers(name, target):
    built = run_checked(*qdq(*LOWERED[name]), target=target)
    assert built.row("it")["engine"] == "aicore"
    assert len(integer_products(built)) == 1


@pytest.mark.parametrize(
    "case",
    [
        ("y = MatMul(a, b)", (3, 8), (8, 4), 8, 0),
        ("y = Conv(a, b)", (1, 4, 9), (4, 4, 3), 4, 1),
        ("y = MatMul(x, b)", (3, 8), (8, 4)),
    ],
    ids=["scales along the sum", "scales by input channel", "weights alone"],
)
def test_what_integers_cannot_express_stays_in_floats(case):
    assert not integer_products(run_checked(*qdq(*case)))


def test_scaling_activation_and_requantisation_join_the_product():
    body = """[it] h = Conv(a, b, c)
        [act] r = Relu(h)
        [out] y = QuantizeLinear(r, x_scale, x_zero)"""
    built = run_checked(*qdq(body, (1, 3, 6, 6), (4, 3, 3, 3), 4))
    assert built.row("it")["kernel"] == built.row("act")["kernel"] == built.row("out")["kernel"]
    assert built.summary.kernels == 2


def test_the_pass_can_be_switched_off():
    built = run_checked(*qdq(*LOWERED["conv"]), disable_passes=["lower_quantized"])
    assert not integer_products(built)


def test_sums_are_scaled_in_float32_under_any_override():
    model, feeds = qdq("y = MatMul(a, b)", (3, 512), (512, 4))
    built = build(model, op_precision={"MatMul": "fp16", "DequantizeLinear": "fp16"})
    assert integer_products(built)
    assert_same(built.run(feeds), run_ort(model, feeds), atol=1e-4)
