"""The example files as people really save and type them, through the service and the CLI."""

import json

import numpy as np
import onnx
import pytest

from engines.model.program import RecipeRecord
from tests.fuzz.cases import ROOT, example
from tests.samples import codes, linear
from tests.servers import npuforge
from tests.support import MemoryBlobs, build, faults, graph, node

MLP = (ROOT / "examples/mlp.json").read_text()
INPUTS = (ROOT / "examples/mlp-inputs.json").read_text()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "float": lambda text: text.replace("float32", "float").encode(),
    "FP32": lambda text: text.replace("float32", "FP32").encode(),
    "1.0": lambda text: text.replace("[1, ", "[1.0, ").replace("2]", "2.0]").encode(),
    "target": lambda text: text.replace('"dims"', '"target": "Ascend910B2", "dims"').encode(),
    "nameless": lambda text: text.replace('"name": "act", ', "").encode(),
    "same names": lambda text: text.replace('"fc2"', '"fc1"').encode(),
    "non-ASCII": lambda text: text.replace("hidden", "隐层é").replace("act", "层").encode(),
    **{
        f"dimension {unknown}": lambda text, unknown=unknown: (
            text.replace('["batch"', f"[{unknown}")
            .replace('"dims": {"batch": 2}', '"shapes": {"x": [2, 2]}')
            .encode()
        )
        for unknown in ("-1", "null")
    },
}
AMBIGUOUS = [
    (lambda text: text.rstrip()[:-1] + ",}", "trailing comma"),
    (lambda text: "// mine\n" + text, "Remove the comment"),
    (lambda text: text.replace('"dtype"', '"dtype": "int8", "dtype"'), "'dtype' stands twice"),
    (lambda text: text.replace("[[1,", "[[1e39,"), "does not fit float32"),
    (lambda text: text.replace("[[1,", "[[1e999,"), "does not fit any type"),
    (lambda text: text.replace("[[1,", '[["1,5",'), "does not fit float32"),
    (lambda text: text.replace("float32", "uint8"), "does not fit uint8"),
]


def outputs(http, graph_bytes, inputs_bytes):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}  # What curl sends.
    model = http.post("/compile", content=graph_bytes, headers=headers).raise_for_status().json()
    run = http.post(f"/models/{model['model_id']}/run", content=inputs_bytes, headers=headers)
    return run.raise_for_status().json()["outputs"]


@pytest.mark.parametrize("way", SAVED)
def test_another_way_to_save_gives_the_same_outputs(http, way):
    save = SAVED[way]
    assert save(MLP) != MLP.encode()
    assert outputs(http, save(MLP), save(INPUTS)) == outputs(http, MLP, INPUTS)


@pytest.mark.parametrize(("change", "cause"), AMBIGUOUS)
def test_what_is_ambiguous_or_does_not_fit_is_named(http, change, cause):
    model_id = http.post("/compile", content=MLP).json()["model_id"]
    for url, text in ("/compile", MLP), (f"/models/{model_id}/run", INPUTS):
        answer = http.post(url, content=change(text))
        assert codes(answer) and cause in answer.text


@pytest.mark.parametrize(
    ("data", "cause"), [(LFS, "Git LFS"), (b"PK\x03\x04\x80", "PyTorch"), (b"<html>", "web page")]
)
def test_another_kind_of_file_is_named_wherever_it_is_sent(http, data, cause):
    assert cause in http.post("/compile", files={"model": data}).text
    assert cause in http.post("/compile", content=data).text
    assert cause in http.post("/models", content=data).text


def test_onnx_and_graph_json_in_each_others_place_are_told_apart(http):
    assert "curl -F" in http.post("/compile", content=linear(2)[0].SerializeToString()).text
    assert "ends in .json" in http.post("/compile", files={"model": MLP.encode("utf-16")}).text


def test_an_onnx_file_cut_at_any_byte_is_called_truncated():
    data = linear(2)[0].SerializeToString()
    for length in range(1, len(data)):
        assert "truncated" in faults(data[:length], dims={"batch": 1})[0].message


@pytest.mark.parametrize(("data", "cause"), [(LFS, "Git LFS"), (bytes(9), "truncated")])
def test_a_data_file_that_is_too_short_is_named(data, cause):
    model, blobs = linear()[0], MemoryBlobs()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.data")
    model.graph.initializer[0].ClearField("raw_data")
    files = {"w.data": blobs.add(data)}
    (fault,) = faults(model, blobs=blobs, external_data=files, dims={"batch": 1})
    assert "w.data" in fault.message and cause in fault.message


def test_an_onnx_attribute_with_no_type_or_two_values_is_refused():
    untyped, twice = linear(2)[0], linear(2)[0]
    untyped.graph.node[0].attribute.add(name="alpha", f=2)
    twice.graph.node[0].op_type = "Gemm"
    twice.graph.node[0].attribute.extend(onnx.helper.make_attribute("alpha", a) for a in (1.0, 2.0))
    for model in untyped, twice:
        assert [fault.code for fault in faults(model, dims={"batch": 1})] == ["invalid_attribute"]


def test_a_constant_of_absurd_rank_is_refused():
    constant = {"name": "a", "dtype": "float32", "shape": [10**18] * 1000, "placeholder": True}
    (fault,) = faults(graph({}, [node("y", "Relu", "a")], "y") | {"constants": [constant]})
    assert "at most 64" in fault.message


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Conv", "a a", {"strides": [10**7] * 2, "pads": [10**7] * 4}),
        ("MaxPool", "a", {"kernel_shape": [10**5] * 2, "pads": [10**5 - 1] * 2 + [0, 0]}),
    ],
)
def test_a_tiny_constant_with_a_vast_window_is_left_unfolded(op, inputs, attrs):
    one = np.ones((1, 1, 1, 1), np.float32)
    built = build(graph({}, [node("y", op, inputs, attrs=attrs)], "y", {"a": one}))
    assert isinstance(built.program.constants[-1], RecipeRecord)


def test_the_cli_reads_files_as_the_service_does(service, tmp_path):
    (tmp_path / "mlp.JSON").write_bytes(SAVED["powershell"](json.dumps(example("mlp"))))
    command = "compile", "mlp.JSON", "--config", "options.json", "--json", "--url", service.url
    (tmp_path / "options.json").write_text('{"dims": {"batch": 3}}', "utf-16")
    answer = json.loads(npuforge(*command, cwd=tmp_path).stdout)
    assert answer["model"]["inputs"][0]["shape"] == [3, 2]
    (tmp_path / "options.json").write_text('{"dims": {"batch": 3, "batch": 4}}')
    outcome = npuforge(*command, cwd=tmp_path)
    assert outcome.returncode == 2 and "stands twice" in outcome.stdout + outcome.stderr
