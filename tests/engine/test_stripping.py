"""A file without its weights is planned and timed like the whole one."""

import json

import numpy as np
import onnx
import pytest

from engines.importers.stripping import strip_json, strip_onnx
from tests.support import as_onnx, build, graph, node

WEIGHTS = {
    "w": np.random.default_rng(0).random((32, 32), np.float32),
    "v": np.random.default_rng(1).random((32, 4), np.float32),
    "rows": np.arange(200) % 8,
    "shape": np.array([-1, 8]),
}
TEXT = """<ir_version: 9, opset_import: ["" : 18]> g (float[8,32] x) => (float[100,8] y) {
    a = Gather(x, rows) b = MatMul(a, w) c = MatMul(b, v) y = Reshape(c, shape) }"""


def figures(built):
    return built.summary.model_dump(exclude={"url"}), built.rows


@pytest.mark.parametrize("external", [False, True])
def test_onnx(tmp_path, external):
    model = as_onnx(TEXT)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
    whole = build(model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, size_threshold=0)

    def read(name):
        return memoryview((tmp_path / name).read_bytes())

    stripped = strip_onnx(read("m.onnx"), read)
    assert all(WEIGHTS[name].tobytes()[:16] not in stripped for name in "wv")
    assert figures(build(stripped)) == figures(whole)


def test_graph_json():
    nodes = [node("b", "MatMul", "x w"), node("y", "Reshape", "b shape")]
    model = graph({"x": [8, 32]}, nodes, "y", WEIGHTS)
    stripped = json.loads(strip_json(json.dumps(model).encode()))
    assert ["data" in constant for constant in stripped["constants"]] == [False, False, True, True]
    assert figures(build(stripped)) == figures(build(model))
