"""The profile and its trace, over HTTP, in the client and on the command line."""

import json
from itertools import pairwise

import pytest
from click.testing import CliRunner

from npuforge.cli import main
from tests.support import graph, node

MODEL = graph(
    {"x": ["batch", 512], "w": [512, 512]},
    [
        node("fc", "MatMul", "x w"),
        node("act", "Relu", "fc"),
        node("far", "Sin", "act", engine="host_cpu"),
        node("y", "Softmax", "far"),
    ],
    "y",
)


def test_the_profile_covers_the_plan_and_ends_with_the_estimate(client, http, tmp_path):
    model = client.compile(MODEL, gears=[{"batch": 1}, {"batch": 512}])
    for gear, summary in enumerate(model.summary["gears"]):
        profile, plan = model.profile(gear), model.plan(gear)
        rows = profile["kernels"]
        assert [(r["submodel"], r["task"], r["kernel"]) for r in rows] == [
            (number, index, task["kernel"])
            for number, submodel in enumerate(plan["submodels"])
            for index, task in enumerate(submodel["tasks"])
        ]
        assert [row["nodes"] for row in rows] == [["fc", "act"], ["far"], ["y"]]
        assert rows[-1]["end_us"] == pytest.approx(summary["estimated_latency_us"], abs=0.002)
        for (first, second), transfer in zip(pairwise(rows), profile["transfers"], strict=True):
            assert transfer["start_us"] == pytest.approx(first["end_us"], abs=0.002)
            assert transfer["end_us"] == pytest.approx(second["start_us"], abs=0.002)

        model.save_trace(tmp_path / "trace.json", gear)
        trace = json.loads((tmp_path / "trace.json").read_text())
        assert trace == http.get(profile["trace_url"]).json()
        spans = [(e["name"], e["ts"]) for e in trace["traceEvents"] if e["ph"] == "X"]
        assert spans[:3] == [(row["kernel"], row["start_us"]) for row in rows]
    assert http.get(f"{model.path}/profile?gear=2").status_code == 422
    assert http.get(f"/models/{'0' * 64}/trace").status_code == 404


def test_the_command_works_without_a_service(tmp_path):
    source, trace = tmp_path / "model.json", tmp_path / "trace.json"
    source.write_text(json.dumps(MODEL))
    flags = ["profile", str(source), "--dim", "batch=8", "--top", "2", "--trace", str(trace)]
    result = CliRunner().invoke(main, flags, env={"NPUFORGE_URL": None})
    assert result.exit_code == 0, result.output
    assert "not calibrated" in result.output and "and 1 more" in result.output
    assert json.loads(trace.read_text())["traceEvents"]
