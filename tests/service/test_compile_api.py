"""The three forms of a compile, the cache, and refusals."""

import json

import numpy as np
import pytest
from blake3 import blake3

from schemas.report import CompileReport
from tests.samples import adder, check_linear, codes, linear


def upload(http, content):
    return http.post("/blobs", content=content).json()["digest"]


def test_graph_json_is_answered_with_a_row_for_each_node(http):
    report = CompileReport.model_validate(http.post("/compile", json=adder()).json())
    assert not report.cached
    assert [row["node"] for row in report.assignments] == ["relu", "add"]
    assert report.model.url == f"/models/{report.model_id}/file"


def test_a_digest_and_a_form_name_the_same_build(http, client):
    model, weights = linear()
    content, options = model.SerializeToString(), {"dims": {"batch": 1}}
    form = http.post("/compile", files={"model": content}, data={"options": json.dumps(options)})
    named = http.post("/compile", json={"onnx": blake3(content).hexdigest(), "options": options})
    assert (form.json()["cached"], named.json()["cached"]) == (False, True)
    assert form.json()["assignments"] == named.json()["assignments"]
    check_linear(client.model(form.json()["model_id"]), weights)


def test_a_form_takes_a_graph_and_its_options_override_the_graphs(http):
    graph = json.dumps(adder(options={"target": "ascend910a"}))
    files = {"model": ("adder.json", graph)}
    assert http.post("/compile", files=files).json()["model"]["target"] == "ascend910a"
    answer = http.post("/compile", files=files, data={"options": '{"target": "ascend310p3"}'})
    assert answer.json()["model"]["target"] == "ascend310p3"


def test_spacing_and_use_cache_are_no_part_of_the_key(http):
    graph = adder()
    fresh = graph | {"options": {"use_cache": False}}
    answers = [
        http.post("/compile", json=fresh),
        http.post("/compile", content=json.dumps(graph, indent=3)),
        http.post("/compile", json=graph),
        http.post("/compile", json=graph),
        http.post("/compile", json=fresh),
        http.post("/compile", json=graph | {"options": {"target": "ascend910a"}}),
    ]
    assert [a.json()["cached"] for a in answers] == [False, True, True, True, False, False]
    assert len({a.json()["model_id"] for a in answers[:5]}) == 1


def test_a_large_graph_is_cached_like_a_small_one(http):
    graph = adder()
    padded = json.dumps(graph) + " " * 3_000_000
    assert not http.post("/compile", content=padded).json()["cached"]
    assert http.post("/compile", json=graph).json()["cached"]


def test_a_deleted_model_is_compiled_again(http):
    graph = adder()
    for _ in range(3):
        model_id = http.post("/compile", json=graph).json()["model_id"]
    assert http.delete(f"/models/{model_id}").status_code == 204
    assert not http.post("/compile", json=graph).json()["cached"]


def test_constants_and_inputs_may_lie_in_blobs(http):
    digest = upload(http, np.arange(8, dtype=np.float32).tobytes())
    graph = adder()
    graph["constants"] = [
        {"name": "amount", "dtype": "float32", "shape": [2, 2], "blob": digest, "offset": 16}
    ]
    model_id = http.post("/compile", json=graph).json()["model_id"]
    x = {"dtype": "float32", "shape": [2, 2], "blob": digest}
    answer = http.post(f"/models/{model_id}/run", json={"inputs": {"x": x}})
    assert answer.json()["outputs"]["y"]["data"] == [4, 6, 8, 10]


def test_all_faults_come_in_one_answer_and_the_service_carries_on(http):
    graph = adder(options={"targte": "x"})
    graph["nodes"][0]["op"] = "Rellu"
    answer = http.post("/compile", json=graph)
    assert answer.status_code == 422
    assert {"unknown_op", "unknown_option"} <= set(codes(answer))
    assert "relu" in [fault["node"] for fault in answer.json()["errors"]]
    assert http.post("/compile", json=adder()).status_code == 200


FORM = {"content-type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n'


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"content": b""}, 400),
        ({"content": b'{"nodes": [}'}, 400),
        ({"content": b"[" * 100_000}, 400),
        ({"json": []}, 422),
        ({"json": {"onnx": "0" * 64}}, 404),
        ({"json": {"onnx": "../npuforge.db"}}, 422),
        ({"json": {"onnx": "0" * 64, "option": {}}}, 422),
        ({"files": {"model": b"not a model"}}, 400),
        ({"files": {"modle": b""}}, 422),
        ({"files": {"model": b""}, "data": {"options": "{"}}, 400),
        ({"files": {"model": b""}, "data": {"options": "[]"}}, 422),
        ({"content": PART + b"cut short", "headers": FORM}, 400),
        ({"content": b"no boundary", "headers": FORM}, 400),
    ],
)
def test_a_bad_request_gets_a_problem(http, service, request_, status):
    answer = http.post("/compile", **request_)
    assert answer.status_code == status, answer.text
    assert codes(answer)
    assert not any((service.data_dir / "blobs" / "drafts").iterdir())


def test_blobs_are_named_by_their_blake3(http):
    for content in b"", np.random.default_rng(0).bytes(21_000_001):
        digest = blake3(content).hexdigest()
        assert upload(http, content) == digest
        assert http.head(f"/blobs/{digest}").status_code == 200
        assert http.delete(f"/blobs/{digest}").status_code == 204
        assert http.head(f"/blobs/{digest}").status_code == 404


def test_each_gear_has_its_own_report(http, client):
    graph = adder(
        inputs=[{"name": "x", "dtype": "float32", "shape": ["n", 2]}],
        options={"gears": [{"n": 1}, {"n": 64}]},
    )
    # With 64 rows there is nothing to expand, so the gears differ in their assignments.
    graph["nodes"].append({"op": "Expand", "inputs": ["y", "rows"], "outputs": ["z"]})
    graph["constants"].append({"name": "rows", "dtype": "int64", "shape": [2], "data": [64, 2]})
    graph["nodes"].append({"op": "Neg", "inputs": ["z"], "outputs": ["out"]})
    graph["outputs"] = ["out"]
    small = http.post("/compile?gear=0", json=graph).json()
    large = http.post("/compile", json=graph).json()
    assert (small["cached"], large["cached"]) == (False, True)
    assert small["assignments"][2]["engine"] and large["assignments"][2]["engine"] is None
    path = f"/models/{large['model_id']}"
    for gear, (rows, answer) in enumerate([(1, small), (64, large)]):
        assert answer["model"]["inputs"][0]["shape"] == [rows, 2]
        assert http.get(f"{path}/report?gear={gear}").json() == answer | {"cached": True}
        assert http.get(f"{path}?gear={gear}").json()["model"] == answer["model"]
    assert client.model(large["model_id"]).gear_report(0) == small | {"cached": True}
    assert http.get(f"{path}/plan?gear=0").json() != http.get(f"{path}/plan").json()
    for route in "", "/report", "/plan":
        assert codes(http.get(f"{path}{route}?gear=2")) == ["unknown_gear"]


def test_half_a_character_is_refused_and_spoils_no_list(http):
    for graph in adder(name="\ud800"), adder(nodes=[{"op": "\udc00", "inputs": [], "outputs": []}]):
        assert codes(http.post("/compile", content=json.dumps(graph))) == ["invalid_json"]
    assert http.post("/compile", content=json.dumps(adder(name="\U0001f600"))).status_code == 200
    assert http.get("/jobs").status_code == 200


@pytest.mark.parametrize("route", ["/compile", "/sweep"])
def test_a_request_that_names_a_file_is_small_and_unambiguous(http, route):
    request = {"onnx": "0" * 64, "options": {"disable_passes": ["all"] * 100_000}}
    assert codes(http.post(route, json=request)) == ["body_limit"]
    twice = f'{{"onnx": "{"0" * 64}", "options": {{"target": "a", "target": "b"}}}}'
    assert codes(http.post(route, content=twice)) == ["invalid_json"]
