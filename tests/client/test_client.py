"""`Client`, against a real service."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from blake3 import blake3

from npuforge import NpuforgeError, Refused
from tests.samples import X, adder, check_adder, check_linear, echo, linear
from tests.servers import clean_environment

UPLOADS = 'npuforge_request_seconds_count{method="POST",route="/blobs",status="200"}'
GRID = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    "tensors",
    [
        {
            "bf16": GRID.astype(ml_dtypes.bfloat16),
            "fp8": GRID.astype(ml_dtypes.float8_e4m3fn),
            "bool": GRID > 2,
            "scalar": np.array(-0.0, np.float32),
            "empty": np.zeros((0, 3), np.int64),
            "transposed": GRID.astype(np.float32).T,
            "strided": GRID[:, ::2],
            "broadcast": np.broadcast_to(np.float16(3), (2, 2)),
            'a/b:0 "名前"\n': np.array([np.nan, np.inf]),
        },
        {
            "__metadata__": np.array([np.nan, -np.inf, -0.0, 0.1], np.float32),
            "text": np.array([["é", ""], ["a b", "\0"]], object),
            "int4": (GRID - 3).astype(ml_dtypes.int4).T,
            "complex": GRID * (1 + 2j),
            "huge": np.array([2**64 - 1], np.uint64),
            "bf16": np.array(1.5, ml_dtypes.bfloat16),
            "bool": GRID > 2,
        },
    ],
    ids=["safetensors", "json"],
)
def test_tensors_survive_the_round_trip(client, tensors):
    outputs = client.compile(echo(tensors)).run(tensors)
    assert list(outputs) == [f"{name}'" for name in tensors]
    for sent, got in zip(tensors.values(), outputs.values(), strict=True):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape)
        assert repr(got.tolist()) == repr(sent.tolist())


def test_lists_take_the_inputs_type_only_where_they_fit(client):
    model = client.compile(echo({"n": np.zeros(2, np.int8)}))
    assert model.run({"n": [1, -2]})["n'"].tolist() == [1, -2]
    for misfit in [1, 300], [1, 2.5], np.zeros(2, np.int32):
        with pytest.raises(Refused, match="int8"):
            model.run({"n": misfit})
    model = client.compile(adder(0))
    assert model.run({"x": X.astype(">f4")})["y"].tolist() == [[1, 0], [3, 4]]


def test_only_what_the_service_lacks_is_uploaded(service, tmp_path):
    proto, weights = linear(800)
    onnx.save(proto, path := tmp_path / "linear.onnx")
    progress, stages, before = [], [], service.metric(UPLOADS)
    watched = service.client(on_upload=lambda *step: progress.append(step), on_stage=stages.append)
    check_linear(watched.compile(path, dims={"batch": np.int64(1)}), weights)
    assert progress[-1] == ("linear.onnx", path.stat().st_size, path.stat().st_size)

    client = service.client()
    assert client.compile(path, dims={"batch": 1}).cached
    assert service.metric(UPLOADS) == before + 1

    proto, weights = linear(800)
    onnx.save(proto, path)
    check_linear(client.compile(path, dims={"batch": 1}), weights)


def save_with_external_data(path, location):
    proto, weights = linear()
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    (path.parent / location).write_bytes(weights.tobytes())
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], location)
    proto.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(proto.SerializeToString())
    return weights


def test_external_data_is_found_and_uploaded(client, tmp_path):
    weights = save_with_external_data(path := tmp_path / "linear.onnx", "data/weights.bin")
    check_linear(client.compile(path, dims={"batch": 1}), weights)
    check_linear(client.submit(path, dims={"batch": 1}).result(), weights)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_no_file_outside_the_models_folder_is_uploaded(client, http, tmp_path, how):
    (folder := tmp_path / "model").mkdir()
    private = tmp_path / "private.bin"
    (folder / "link.bin").symlink_to(private)
    location = {"relative": "../private.bin", "absolute": str(private), "link": "link.bin"}[how]
    save_with_external_data(folder / "linear.onnx", location)
    with pytest.raises(Refused):
        client.compile(folder / "linear.onnx", dims={"batch": 1})
    assert http.head(f"/blobs/{blake3(private.read_bytes()).hexdigest()}").status_code == 404


def test_a_refusal_names_its_nodes(client):
    graph = adder()
    graph["nodes"][0]["op"] = "Rellu"
    with pytest.raises(Refused, match=r"relu: .*Did you mean 'Relu'") as refusal:
        client.compile(graph)
    assert (refusal.value.status, refusal.value.codes) == (422, {"unknown_op"})
    check_adder(client.compile(graph := adder()), graph)


def test_the_client_works_in_a_project_with_modules_of_our_names(service, tmp_path):
    for name in "schemas", "service", "engines":
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    script = f"""
from npuforge import Client
model = Client({service.url!r}).compile({adder(1)!r})
print(model.run({{"x": [[1, 2], [3, -4]]}})["y"].tolist())
"""
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=tmp_path, env=clean_environment(), text=True)
    assert printed == "[[2.0, 3.0], [4.0, 1.0]]\n"


def test_a_broken_token_is_refused_without_being_shown(service):
    with pytest.raises(NpuforgeError, match="line break") as refusal:
        service.client("npf_sec\nret")
    assert "npf_" not in str(refusal.value)
