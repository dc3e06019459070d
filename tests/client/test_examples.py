"""What examples/ holds, and the line that `serve` prints, work as they are."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.servers import ROOT, clean_environment

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["mlp", "fallback", "standby"])
def test_an_example_compiles_and_runs(http, name):
    report = http.post("/compile", content=(EXAMPLES / f"{name}.json").read_bytes()).json()
    inputs = (EXAMPLES / "mlp-inputs.json").read_bytes()
    outputs = http.post(f"/models/{report['model_id']}/run", content=inputs).json()["outputs"]
    assert list(outputs) == [port["name"] for port in report["model"]["outputs"]]


def test_the_script_compares_the_targets(service):
    command = [sys.executable, EXAMPLES / "compare_targets.py", EXAMPLES / "mlp.json"]
    printed = subprocess.check_output(command, env=clean_environment(NPUFORGE_URL=service.url))
    assert b"ascend310p3" in printed


def test_the_printed_curl_line_compiles(service, http):
    _, url, flag, body = shlex.split(service.greeting.splitlines()[-1])
    headers = {"content-type": "application/x-www-form-urlencoded"}
    assert flag == "-d"
    assert json.loads(http.post(url, content=body, headers=headers).text)["assignments"]
