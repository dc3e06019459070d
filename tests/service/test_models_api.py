"""Built models over HTTP."""

import base64
import json

import numpy as np
import pytest
from safetensors.numpy import load, save

from npuforge.uploads import digest_of
from schemas.plan import ModelPlan
from tests.samples import X, adder, chain, check_linear, codes, linear

X_JSON = {"dtype": "float32", "shape": [2, 2], "data": X.tolist()}
OCTETS = {"content-type": "application/octet-stream"}


@pytest.fixture(scope="module")
def path(client):
    return client.compile(adder(10)).path


def test_a_run_is_answered_in_kind(http, path):
    expected = np.array([[11, 10], [13, 14]], np.float32)
    answer = http.post(f"{path}/run", json={"inputs": {"x": X_JSON}}).json()
    assert answer["outputs"] == {"y": X_JSON | {"data": [11, 10, 13, 14]}}
    assert answer["devices"] in (["0:0:0"], ["0:0:1"])
    assert answer["simulated_latency_us"] == http.get(path).json()["model"]["estimated_latency_us"]

    answer = http.post(f"{path}/run", json={"inputs": {"x": X_JSON}, "encoding": "base64"}).json()
    assert base64.b64decode(answer["outputs"]["y"]["base64"]) == expected.tobytes()

    answer = http.post(f"{path}/run", content=save({"x": X}), headers=OCTETS)
    np.testing.assert_array_equal(load(answer.content)["y"], expected)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"content": b"{"}, 400),
        ({"content": b"junk", "headers": OCTETS}, 400),
        ({"json": {}}, 422),
        ({"json": {"inputs": {}}}, 422),
        ({"json": {"inputs": {"x": X_JSON, "z": X_JSON}}}, 422),
        ({"json": {"inputs": {"x": X_JSON | {"data": [1]}}}}, 422),
        ({"json": {"inputs": {"x": X_JSON | {"dtype": "int32"}}}}, 422),
        ({"json": {"inputs": {"x": {"dtype": "float32", "shape": [2, 2], "blob": "1" * 64}}}}, 404),
    ],
)
def test_a_bad_run_gets_a_problem(http, path, request_, status):
    answer = http.post(f"{path}/run", **request_)
    assert answer.status_code == status, answer.text
    assert codes(answer)


def test_a_model_is_listed_described_and_deleted(http, client):
    model = client.compile(adder())
    assert model.id in [entry["model_id"] for entry in client.models()]
    assert http.get(model.path).json() == {"model_id": model.id, "model": model.summary}
    assert http.get(model.path, params={"gear": 0}).json()["model"] == model.summary
    assert codes(http.get(f"{model.path}/plan", params={"gear": 1})) == ["unknown_gear"]
    assert ModelPlan.model_validate(model.plan()).submodels[0].tasks
    assert client.model(model.id).assignments == model.assignments
    model.delete()
    for suffix in "", "/plan", "/file", "/report":
        assert codes(http.get(model.path + suffix)) == ["unknown_model"]


def test_a_model_file_is_self_contained(http, client, tmp_path):
    proto, weights = linear()
    model = client.compile(proto, dims={"batch": 1})
    model.save(file := tmp_path / "linear.npuf")
    model.delete()
    assert http.delete(f"/blobs/{client.upload(proto.SerializeToString())}").status_code == 204

    check_linear(client.upload_model(file), weights)
    assert not client.compile(proto, dims={"batch": 1}).cached
    for damaged in file.read_bytes()[:-1], b"junk", b"":
        assert http.post("/models", content=damaged).status_code in (400, 422)


def test_a_blob_that_a_model_needs_stays(http, client):
    proto, _ = linear()
    client.compile(proto, dims={"batch": 1})
    digest = client.upload(proto.SerializeToString())
    assert codes(http.delete(f"/blobs/{digest}")) == ["blob_in_use"]


def test_the_farm_is_listed(client):
    assert {target["name"] for target in client.targets()} >= {"ascend910b2", "ascend310p3"}
    assert [(d["id"], d["state"]) for d in client.devices()] == [
        ("0:0:0", "ready"),
        ("0:0:1", "ready"),
    ]


def test_a_refused_model_file_is_not_kept_unless_it_was_a_blob_before(http, client):
    junk, blob = (linear()[0].SerializeToString() for _ in range(2))
    client.upload(blob)
    for content, status in (junk, 404), (blob, 200):
        assert codes(http.post("/models", content=content)) == ["not_a_model"]
        assert http.head(f"/blobs/{digest_of(content)}").status_code == status


def test_the_arena_limit_holds_for_a_model_file(client, start_service, tmp_path):
    model = client.compile(adder(nodes=chain(4)), disable_passes=["all"])
    model.save(file := tmp_path / "model.npuf")
    with start_service("--max-arena-bytes", f"{model.summary['arena_bytes'] - 1}B").http() as http:
        assert codes(http.post("/models", content=file.read_bytes())) == ["too_large"]


def test_a_long_list_is_read_page_by_page(client, monkeypatch):
    made = [client.compile(adder()).id for _ in range(5)][::-1]
    monkeypatch.setattr("npuforge.client._PAGE", 2)
    assert [entry["model_id"] for entry in client.models()][:5] == made
    assert [entry["model_id"] for entry in client.models(3)] == made[:3]


def test_a_run_in_utf16_may_name_a_blob(http, client, path):
    x = {"dtype": "float32", "shape": [2, 2], "blob": client.upload(X.tobytes())}
    answer = http.post(f"{path}/run", content=json.dumps({"inputs": {"x": x}}).encode("utf-16"))
    assert answer.json()["outputs"]["y"]["data"] == [11, 10, 13, 14]


def test_a_download_can_be_resumed_and_a_bad_range_gets_a_problem(http, path):
    whole = http.get(url := f"{path}/file").content
    assert http.get(url, headers={"Range": "bytes=10-"}).content == whole[10:]
    assert codes(http.get(url, headers={"Range": "x"})) == ["invalid_range"]
    beyond = http.get(url, headers={"Range": f"bytes={len(whole)}-"})
    assert codes(beyond) == ["invalid_range"]
    assert beyond.headers["Content-Range"] == f"bytes */{len(whole)}"


@pytest.mark.parametrize("route", ["/blobs", "/models"])
def test_a_wrapped_file_is_not_taken_for_the_file(http, route):
    for sent in {"files": {"f": b"x"}}, {"content": b"x", "headers": {"Content-Encoding": "gzip"}}:
        assert codes(http.post(route, **sent)) == ["invalid_encoding"]
