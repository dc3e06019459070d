"""Diagnosis through the API, `Client` and the commands, with a service and without."""

import csv
import io
import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from engines.simulator.model_file import write_model_file
from npuforge import Refused
from npuforge.cli import main
from tests.diagnosis.models import layers, subject, three_causes, weights, with_planted_fault
from tests.support import graph, node

SMALL_CHIP = "--target", "ascend310p3"


@pytest.fixture(params=["local", "service"])
def cli(request, tmp_path, monkeypatch):
    """Runs a command in a folder that holds `model.json`."""
    url = request.getfixturevalue("service").url if request.param == "service" else None
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps(three_causes()))

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(
            main, arguments, env={"NPUFORGE_URL": url}, catch_exceptions=False
        )
        assert result.exit_code == exit_code, result.output
        return json.loads(result.output) if "--json" in arguments else result.output

    return run


def test_check_exits_with_one_for_a_blocker_and_still_lists_the_fallbacks(cli):
    assert "Nodes that fall back: 4" in cli("check", "model.json", *SMALL_CHIP)
    pin = "--option", 'pins={"fc1": "aicore"}'
    text = cli("check", "model.json", *SMALL_CHIP, *pin, exit_code=1)
    assert "fc1: The node is pinned" in text
    assert "nodes  fc2" in text


def test_check_finds_data_files_and_reports_those_that_are_missing(cli, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[2, 32] x) => (y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights(0, 32, 32), "w"))
    onnx.save(model, "big.onnx", save_as_external_data=True, location="big.data")
    assert cli("check", "big.onnx", "--json")["ok"]
    assert all(row["model_id"] for row in cli("sweep", "big.onnx", "--json")["rows"])
    assert cli("verify", "big.onnx", "--json")["passed"]
    (tmp_path / "big.data").unlink()
    assert cli("check", "big.onnx", "--json", exit_code=1)["external_data"] == ["big.data"]


def test_explain_shows_cause_cost_and_fix(cli):
    text = cli("explain", "model.json", *SMALL_CHIP)
    assert text.index("2 MatMul on aicpu") < text.index("1 NonZero on aicpu")
    assert 'built  {"precision": "fp16"}' in text
    assert "no kernel" not in cli("explain", "model.json", "--node", "act")
    assert "Did you mean 'fc1'" in cli("explain", "model.json", "--node", "ffc1", exit_code=1)


def test_verify_names_the_fault_planted_in_a_model_file(cli, tmp_path):
    source = subject(layers(3), precision="fp16")
    chunks = write_model_file(
        with_planted_fault(source, "bias1"), source.blobs, source.toolchain.catalog
    )
    (tmp_path / "faulty.npuf").write_bytes(b"".join(chunks))
    (tmp_path / "model.json").write_text(json.dumps(layers(3)))
    text = cli("verify", "faulty.npuf", "--source", "model.json", exit_code=1)
    assert "First drift: node 'bias1', tensor 'q1'" in text
    assert cli("verify", "faulty.npuf", "--json", exit_code=1)["errors"][0]["code"] == "no_source"


def test_tune_precision_writes_what_compile_reads(cli, tmp_path):
    nodes = [node("fc", "MatMul", "x x"), node("soft", "Softmax", "fc")]
    (tmp_path / "model.json").write_text(json.dumps(graph({"x": ["n", "n"]}, nodes, "soft")))
    np.save("large.npy", weights(0, 4, 4) * 1000)
    np.save("small.npy", weights(0, 4, 4))
    low = "model.json", "--dim", "n=4", "--precision", "fp16", "-i", "large.npy"
    assert "First overflow: node 'fc'" in cli("verify", *low, exit_code=1)
    cli("tune-precision", *low, "-i", "small.npy", "-o", "tuned.json")
    rows = cli("compile", "model.json", "--config", "tuned.json", "--json")["assignments"]
    assert rows[1]["dtype"] == "float32"
    cli("verify", "model.json", "--config", "tuned.json", "-i", "large.npy")


def test_diff_shows_options_figures_and_nodes(cli):
    answer = cli("diff", "model.json", *SMALL_CHIP, "--with", "precision=fp16", "--json")
    assert answer["options"] == [{"name": "precision", "before": "origin", "after": "fp16"}]
    assert {"name": "fallback_nodes", "before": 4, "after": 2} in answer["figures"]
    first = answer["nodes"][0]
    assert (first["before"]["engine"], first["after"]["engine"]) == ("aicpu", "aicore")
    assert "where" not in [change["node"] for change in answer["nodes"]]
    assert "the same" in cli("diff", "model.json", "model.json")
    cli("compile", "model.json", "-o", "old.npuf")
    assert "aicpu float32" in cli("diff", "old.npuf", "model.json", *SMALL_CHIP)


def test_sweep_builds_every_combination_and_keeps_a_refusal_in_its_row(cli):
    vary = "--vary", "target=ascend310p3,ascend910b2,=1+1", "--vary", "precision=origin,fp16"
    rows = list(csv.DictReader(io.StringIO(cli("sweep", "model.json", *vary, "--csv"))))
    assert [row["fallback_nodes"] for row in rows] == ["4", "2", "2", "2", "", ""]
    assert (rows[4]["target"], "no target" in rows[4]["error"]) == ("'=1+1", True)
    built = cli("compile", "model.json", *SMALL_CHIP, "--precision", "fp16", "--json")
    assert rows[1]["model_id"] == built["model_id"]
    assert float(rows[1]["latency_us"]) == built["model"]["estimated_latency_us"]
    assert "ascend910a" in cli("sweep", "model.json")
    assert "Did you mean 'target'" in cli("sweep", "model.json", "--vary", "taget=a", exit_code=1)


def test_gates_name_the_offenders_and_write_no_model(cli, tmp_path):
    build = "compile", "model.json", *SMALL_CHIP, "-o", "out.npuf"
    gates = "--forbid", "host_cpu,aicpu", "--max-latency", "0.01ms", "--max-arena", "1KiB"
    faults = cli(*build, *gates, "--json", exit_code=1)["errors"]
    assert {fault["node"] for fault in faults[:-2]} == {"count", "where", "fc1", "fc2"}
    assert (faults[-2]["code"], "kernels: 'fc" in faults[-2]["message"]) == ("max_latency", True)
    assert (faults[-1]["code"], "'fc1'" in faults[-1]["message"]) == ("max_arena", True)
    assert "Did you mean 'host_cpu'" in cli(*build, "--forbid", "host-cpu", exit_code=1)
    cli(*build, "--max-latency", "fast", exit_code=2)
    cli(*build, "--max-arena", "0", exit_code=1)
    assert not (tmp_path / "out.npuf").exists()
    cli(*build, "--forbid", "host_cpu", "--max-latency", "1s", "--max-arena", "1MB")
    assert (tmp_path / "out.npuf").exists()


def test_a_models_request_compiles_to_the_same_model(client, http):
    model = client.compile(three_causes(), target="ascend910a")
    request = http.get(f"/models/{model.id}/request").json()
    assert request["options"] == {"target": "ascend910a"}
    assert http.post("/compile", json=request).json()["model_id"] == model.id


def test_the_routes_take_a_plain_graph_and_refuse_bad_requests(client, http):
    assert http.post("/check", json=three_causes()).json()["ok"]
    assert http.post("/check", content=b"{").status_code == 400
    model = client.compile(layers(1))
    assert http.post(f"{model.path}/verify").json()["seeded"] == ["x"]
    assert http.post(f"{model.path}/verify", json={"tolerance": -1}).status_code == 422
    assert http.get(f"{model.path}/gates?forbidd=aicpu").status_code == 422
    assert http.get(f"{model.path}/diff/{'0' * 64}").status_code == 404
    with pytest.raises(Refused, match="must be float32"):
        model.verify({"x": np.zeros((4, 16))})
    with pytest.raises(Refused, match="combinations"):
        client.sweep(layers(1), {"max_streams": range(1, 300)})
