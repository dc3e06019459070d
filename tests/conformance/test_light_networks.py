"""The nine networks in the onnx wheel, whose weights are fills."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import DATA_DIR

from npuforge import onnx_backend
from tests.support import run_ort

NETWORKS = """bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet
    vgg19 zfnet512"""


@pytest.mark.parametrize("name", NETWORKS.split())
def test_runs_on_the_device_and_matches_onnx_runtime(name):
    model = onnx.load(Path(DATA_DIR, "light", f"light_{name}.onnx"))
    graph = model.graph
    # Equal weights give equal scores, so the probabilities would be right whatever came before.
    graph.output.extend(
        onnx.ValueInfoProto(name=node.input[0]) for node in graph.node if node.op_type == "Softmax"
    )
    (image,) = {port.name for port in graph.input} - {tensor.name for tensor in graph.initializer}
    inputs = {image: np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}

    prepared = onnx_backend.prepare(model)
    # A twin of another node, as equal weights make many, is merged and has no engine.
    engines = {(row["op"], row["engine"]) for row in prepared.assignments if row["engine"]}
    assert {engine for op, engine in engines if op in ("Conv", "Gemm")} == {"aicore"}
    assert "host_cpu" not in {engine for _, engine in engines}
    scores = graph.output[-1].name
    actual = prepared.run(inputs)[scores]
    del prepared
    expected = run_ort(model, inputs)[scores]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
