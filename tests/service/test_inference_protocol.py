"""NVIDIA's Triton client, unchanged, against the routes under /v2."""

import gzip
import json
import secrets

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.samples import X, adder, codes, echo, linear

TENSORS = {
    "f32": np.float32([[1.5, -0.0], [np.nan, -np.inf]]),
    "f16": np.float16([0.1, 65504]),
    "f64": np.array(0.1),
    "i64": np.int64([-(2**63), 2**63 - 1]),
    "u64": np.uint64([2**64 - 1]),
    "i8": np.int8([[-128], [127]]),
    "flags": np.array([True, False]),
    "nothing": np.zeros((0, 3), np.float32),
    "texts": np.array([["naïve", ""]], object),
}


def connect(service):
    return InferenceServerClient(service.url.removeprefix("http://"))


@pytest.fixture(scope="module")
def triton(service):
    with connect(service) as connected:
        yield connected


@pytest.fixture(scope="module")
def mirror(client):
    return client.compile(echo(TENSORS))


def given(tensors, binary=True):
    return [
        InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary
        )
        for name, array in tensors.items()
    ]


def assert_echoed(result, name):
    actual, expected = result.as_numpy(f"{name}'"), TENSORS[name]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if name == "texts":
        assert [t.decode() if isinstance(t, bytes) else t for t in actual.flat] == [*expected.flat]
    else:
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("binary_out", [False, True])
@pytest.mark.parametrize("binary_in", [False, True])
def test_tensors_of_each_type_come_back(triton, mirror, binary_in, binary_out):
    outputs = [InferRequestedOutput(f"{name}'", binary_out) for name in TENSORS]
    result = triton.infer(mirror.id, given(TENSORS, binary_in), outputs=outputs, request_id="r7")
    assert result.get_response()["id"] == "r7"
    assert ("data" in result.get_output("f32'")) != binary_out
    for name in TENSORS:
        assert_echoed(result, name)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_forms_may_be_mixed_and_compressed(triton, mirror, compression):
    inputs = [given({n: a}, index % 2)[0] for index, (n, a) in enumerate(TENSORS.items())]
    outputs = [InferRequestedOutput("i8'"), InferRequestedOutput("f16'", False)]
    result = triton.infer(
        mirror.id,
        inputs[::-1],
        outputs=outputs,
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert [output["name"] for output in result.get_response()["outputs"]] == ["i8'", "f16'"]
    assert_echoed(result, "i8")
    assert_echoed(result, "f16")


def test_health_and_metadata(triton, client):
    onnx_model, weights = linear()
    name = f"modèle {secrets.token_hex(4)}"
    client.compile(onnx_model, name=name, gears=[{"batch": 1}, {"batch": 3}])
    assert triton.is_server_live() and triton.is_server_ready()
    assert "binary_tensor_data" in triton.get_server_metadata()["extensions"]
    assert triton.is_model_ready(name) and triton.is_model_ready(name, "1")
    assert not triton.is_model_ready("absent") and not triton.is_model_ready(name, "2")
    assert name in [entry["name"] for entry in triton.get_model_repository_index()]
    port = {"name": "x", "datatype": "FP32", "shape": [-1, 64]}
    assert triton.get_model_metadata(name)["inputs"] == [port]
    assert triton.get_model_config(name)["output"][0]["data_type"] == "TYPE_FP32"
    for batch in 1, 3:
        x = np.ones((batch, 64), np.float32)
        result = triton.async_infer(name, given({"x": x}), "1").get_result()
        np.testing.assert_array_equal(result.as_numpy("y"), x @ weights)


def test_a_name_means_its_newest_model(triton, client):
    name = secrets.token_hex(4)
    older, newer = (client.compile(adder(amount, name=name)) for amount in (1, 2))
    for called, model, amount in (name, newer, 2), (older.id, older, 1):
        result = triton.infer(called, given({"x": X}))
        np.testing.assert_array_equal(result.as_numpy("y"), np.maximum(X, 0) + amount)
        assert result.get_response()["parameters"]["model_id"] == model.id


def test_compiling_an_older_model_again_goes_back_to_it(triton, client):
    name = secrets.token_hex(4)
    # Each is built, then found in the database, then answered from memory.
    for amount in (1, 2) * 3 + (1,):
        model = client.compile(adder(amount, name=name))
        result = triton.infer(name, given({"x": X}))
        assert result.get_response()["parameters"]["model_id"] == model.id


def test_the_client_shows_why_it_was_refused(triton, client):
    model = client.compile(adder(1))
    with pytest.raises(InferenceServerException, match="There is no model 'absent'"):
        triton.infer("absent", given({"x": X}))
    with pytest.raises(InferenceServerException, match=r"must be float32\[2, 2\]"):
        triton.infer(model.id, given({"x": X[0]}))
    with pytest.raises(InferenceServerException, match="classification"):
        triton.infer(model.id, given({"x": X}), outputs=[InferRequestedOutput("y", class_count=2)])


def request(tail=b"", outputs=None, **fields):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2, 2]} | fields
    text = json.dumps({"inputs": [tensor], "outputs": outputs}).encode()
    return text + tail, {"Inference-Header-Content-Length": str(len(text))}


def binary(size):
    return {"parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("content", "headers", "code"),
    [
        (b"{", {}, "invalid_json"),
        (b"[]", {}, "invalid_field"),
        (b"{}", {"Inference-Header-Content-Length": "-1"}, "invalid_field"),
        (b"{}", {"Content-Encoding": "br"}, "invalid_field"),
        (b"{}", {"Content-Encoding": "gzip"}, "invalid_encoding"),
        (gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, "invalid_encoding"),
        (*request(), "invalid_tensor"),
        (*request(data=[1, 2, 3]), "invalid_tensor"),
        (*request(data=[1, 2, 3, 4], datatype="FLOAT"), "invalid_tensor"),
        (*request(data=[1, 2, 3, 300], datatype="UINT8"), "invalid_tensor"),
        (*request(data=[1, 2, 3, 4], datatype="FP64"), "type_mismatch"),
        (*request(data=[1, 2, 3, 4], outputs=[{"name": "z"}]), "unknown_output"),
        (*request(bytes(12), **binary(12)), "invalid_tensor"),
        (*request(bytes(12), **binary(16)), "invalid_binary_data"),
        (*request(bytes(20), **binary(16)), "invalid_binary_data"),
        (*request(b"\x09\0\0\0ab", datatype="BYTES", **binary(6)), "invalid_tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_is_a_problem_with_the_protocols_member(client, http, content, headers, code):
    path = f"/v2/models/{client.compile(adder(1)).id}/infer"
    response = http.post(path, content=content, headers=headers)
    assert codes(response) == [code]
    assert response.json()["error"] == response.json()["errors"][0]["message"]


def test_tokens_and_limits_hold(start_service):
    token = secrets.token_hex(16)
    service = start_service(
        "--workers", 1, "--devices", 1, "--max-body", 4096, NPUFORGE_TOKEN=token
    )
    with service.client() as client, service.http() as http, connect(service) as triton:
        client.compile(adder(1))
        assert triton.is_server_live()
        with pytest.raises(InferenceServerException, match="401"):
            triton.infer("adder", given({"x": X}))
        result = triton.infer(
            "adder", given({"x": X}), headers={"Authorization": f"Bearer {token}"}
        )
        np.testing.assert_array_equal(result.as_numpy("y"), np.maximum(X, 0) + 1)
        content, headers = gzip.compress(bytes(100_000)), {"Content-Encoding": "gzip"}
        response = http.post("/v2/models/adder/infer", content=content, headers=headers)
        assert codes(response) == ["body_limit"]
