from io import BytesIO

import numpy as np
import onnx
import pytest
from PIL import Image

from npuforge import onnx_backend
from schemas.problems import InvalidGraph, InvalidInputs, RunFailed
from tests.support import as_onnx

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.preview": 1]>'
SCALED = as_onnx(f"""{HEADER}
    scaled (float gain, float[n] x) => (float[n] y) <float gain = {{2}}> {{ y = Mul(x, gain) }}""")
X = np.float32([1, 2, 3])


def test_open_shapes_are_compiled_as_they_come():
    prepared = onnx_backend.prepare(SCALED)
    assert prepared.assignments == []
    assert prepared.run(X)["y"].tolist() == [2, 4, 6]
    assert prepared.run([X[:1], np.float32(5)]).y.tolist() == [5]
    assert prepared.run({"x": X[1:]})[0].tolist() == [4, 6]
    assert [row["engine"] for row in prepared.assignments] == ["vector"]


def test_keywords_are_compile_options():
    prepared = onnx_backend.prepare(SCALED, dims={"n": 3}, exclude_engines=["vector"])
    assert [row["engine"] for row in prepared.assignments] == ["aicpu"]
    with pytest.raises(InvalidInputs, match=r"float32\[3\]"):
        prepared.run([X[:2]])
    with pytest.raises(InvalidGraph, match="Did you mean 'target'"):
        onnx_backend.run_model(SCALED, [X], targt="ascend910a")


def test_bad_inputs_and_devices_are_refused():
    for inputs, words in [([], "missing"), ([X, X, X], "2 inputs"), ([X.astype(int)], "int64")]:
        with pytest.raises(InvalidInputs, match=words):
            onnx_backend.run_model(SCALED, inputs)
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(ValueError, match="CPU"):
        onnx_backend.prepare(SCALED, "CUDA:0")


def test_run_node():
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert onnx_backend.run_node(clip, [X, np.float32(2)])[0].tolist() == [1, 2, 2]
    old = onnx.helper.make_node("Clip", ["x"], ["y"], min=2.0)
    assert onnx_backend.run_node(old, [X], opset_version=9)[0].tolist() == [2, 2, 3]


def test_only_the_image_formats_that_onnx_names_are_decoded():
    gif = BytesIO()
    Image.new("RGB", (2, 2)).save(gif, "GIF")
    decoder = onnx.helper.make_node("ImageDecoder", ["encoded"], ["image"])
    with pytest.raises(RunFailed, match="none of BMP"):
        onnx_backend.run_node(decoder, [np.frombuffer(gif.getvalue(), np.uint8)])


def test_an_optional_gives_back_what_was_put_in():
    model = as_onnx(f"""{HEADER}
        held (float[3] x) => (float[3] y) {{ some = Optional(x) y = OptionalGetElement(some) }}""")
    assert onnx_backend.run_model(model, [X])[0].tolist() == X.tolist()


def test_sequence_map_reads_outer_values_and_checks_lengths():
    prepared = onnx_backend.prepare(
        as_onnx(f"""{HEADER}
        mapped (seq(float[n]) a, seq(float[n]) b, float gain) => (seq(float[n]) y) {{
            y = SequenceMap(a, b) <body = each (float[n] p, float[n] q) => (float[n] r) {{
                sum = Add(p, q)
                r = Mul(sum, gain)
            }}>
        }}""")
    )
    (mapped,) = prepared.run([[X, X[:1]], [X, X[2:]], np.float32(10)])
    assert [y.tolist() for y in mapped] == [[20, 40, 60], [40]]
    assert prepared.run([[], [], np.float32(1)])[0] == []
    with pytest.raises(RunFailed, match="differ in length"):
        prepared.run([[X], [], np.float32(1)])


def test_a_function_body_calls_a_subgraph_that_reads_outer_values():
    # FlexAttention's body has a tensor of its own called Score.
    model = as_onnx(f"""{HEADER}
        biased (float[1, 1, 3, 1] v, float[3] Score) => (float[1, 1, 3, 1] y) {{
            y = ai.onnx.preview.FlexAttention(v, v, v) <
                score_mod = add (float[b, h, l, s] s) => (float[b, h, l, s] t) {{
                    t = Add(s, Score)
                }}>
        }}""")
    (y,) = onnx_backend.run_model(model, [X.reshape(1, 1, 3, 1), np.float32([-99, 0, -99])])
    assert y.ravel().tolist() == [2, 2, 2]
