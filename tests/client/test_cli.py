"""The CLI, with a service and without."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from npuforge import Refused
from npuforge.cli import COMMANDS, main
from tests.samples import X, adder, linear
from tests.servers import clean_environment


def cli(*arguments):
    runner = CliRunner(env={"NPUFORGE_URL": None, "NPUFORGE_TOKEN": None})
    return runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(params=["service", "by itself"])
def where(request, service):
    return ["--url", service.url] if request.param == "service" else []


def write(path, document):
    path.write_text(json.dumps(document))
    return path


def test_compile_then_run_the_built_file(where, tmp_path):
    proto, weights = linear()
    onnx.save(proto, source := tmp_path / "linear.onnx")
    built = tmp_path / "linear.npuf"
    result = cli("compile", source, "--dim", "batch=2", "-o", built, "--nodes", *where)
    assert result.exit_code == 0
    assert "x: float32[2, 64]" in result.stdout
    assert "aicore" in result.stdout

    np.save(tmp_path / "x.npy", x := np.ones((2, 64), np.float32))
    result = cli("run", built, "-i", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npz", *where)
    assert result.exit_code == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], x @ weights)


def test_the_service_and_the_cli_by_itself_build_the_same(service, tmp_path):
    graph = write(tmp_path / "adder.json", adder())
    config = write(tmp_path / "options.json", {"target": "ascend910a", "max_streams": 1})
    flags = "compile", graph, "--json", "--config", config, "--target", "ascend310p3"
    local, remote = (json.loads(cli(*flags, *url).stdout) for url in ([], ["--url", service.url]))
    assert local == remote
    assert local["model"]["target"] == "ascend310p3"


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".json"])
def test_run_reads_what_it_writes(tmp_path, suffix):
    graph = write(tmp_path / "adder.json", adder(1))
    first, second = write(tmp_path / "x.json", {"x": X.tolist()}), tmp_path / f"y{suffix}"
    assert cli("run", graph, "--input", first, "-o", second).exit_code == 0
    answer = json.loads(cli("run", graph, "--input", f"x={second}", "--json").stdout)
    assert answer["outputs"]["y"]["data"] == [3, 2, 5, 6]


def test_a_refusal_exits_with_1_and_names_stay_text(where, tmp_path):
    graph = adder()
    graph["nodes"][0] |= {"op": "Rellu", "name": "\x1b]0;[red]title\x07"}
    path = write(tmp_path / "bad.json", graph)
    result = cli("compile", path, *where)
    assert (result.exit_code, result.stdout) == (1, "")
    assert r"\x1b]0;[red]title\x07: There is no op 'Rellu'" in result.stderr

    result = cli("compile", path, "--json", *where)
    assert (result.exit_code, result.stderr) == (1, "")
    assert json.loads(result.stdout)["errors"][0]["code"] == "unknown_op"


def test_wrong_usage_exits_with_2_and_no_service_with_3(tmp_path):
    graph = write(tmp_path / "adder.json", adder())
    for arguments in [
        ("compile", tmp_path / "absent.onnx"),
        ("compile", graph, "--dim", "batch"),
        ("compile", graph, "--dim", "batch=-1"),
        ("compile", graph, "-o", graph),
        ("run", graph, "-o", "y.txt"),
        ("serve", "--port", "many"),
        ("comiple",),
    ]:
        assert cli(*arguments).exit_code == 2, arguments
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert cli("compile", graph, "--url", url).exit_code == 3


def test_jobs_models_and_devices(service, client):
    url = "--url", service.url
    job = client.submit(adder())
    assert "adder for ascend910b2" in cli("jobs", "watch", job.id, *url).stdout
    assert job.id in cli("jobs", "list", *url).stdout
    model_id = job.result().id
    assert model_id in cli("models", "list", *url).stdout
    assert cli("models", "delete", model_id, *url).exit_code == 0
    assert cli("models", "show", model_id, *url).exit_code == 1
    assert "0:0:1" in cli("devices", "list", *url).stdout
    workers = json.loads(cli("workers", "--json", *url).stdout)["workers"]
    assert len(workers) == 2
    assert str(workers[0]["pid"]) in cli("workers", *url).stdout.split()


def test_every_command_has_help():
    for name, _, _ in COMMANDS:
        assert name in cli("--help").stdout
        assert cli(name, "--help").exit_code == 0


def test_no_weights_plans_and_times_a_model_whose_weights_stay_here(service, client, tmp_path):
    proto, _ = linear(300)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    flags = tmp_path / "m.onnx", "--dim", "batch=1", "--json"
    stripped = json.loads(cli("compile", *flags, "--no-weights", "--url", service.url).stdout)
    whole = json.loads(cli("compile", *flags).stdout)
    assert stripped["model"] | {"url": ""} == whole["model"] | {"url": ""}
    size = (tmp_path / "weights.bin").stat().st_size
    assert not client.connection.json("GET", "/blobs", params={"size": size})["blobs"]
    with pytest.raises(Refused, match="placeholder"):
        client.model(stripped["model_id"]).run({"x": np.zeros((1, 300), np.float32)})


def test_a_sequence_comes_out_as_a_list(where, client, tmp_path):
    node = {"op": "SequenceConstruct", "inputs": ["x", "x"], "outputs": ["pair"]}
    graph = adder(nodes=[node], outputs=["pair"])
    pair = client.compile(graph).run({"x": X})["pair"]
    assert isinstance(pair, list)
    np.testing.assert_array_equal(pair, [X, X])

    np.save(tmp_path / "x.npy", X)
    command = "run", write(tmp_path / "pair.json", graph), "-i", tmp_path / "x.npy", *where
    assert "seq(float32)" in cli(*command).output
    assert len(json.loads(cli(*command, "--json").output)["outputs"]["pair"]["data"]) == 2
    assert cli(*command, "-o", tmp_path / "out.npz").exit_code == 2


def test_a_terminal_shows_the_progress_of_a_long_upload(service, tmp_path):
    onnx.save(linear(1500)[0], tmp_path / "wide.onnx")
    command = [
        sys.executable,
        "-m",
        "npuforge",
        "compile",
        tmp_path / "wide.onnx",
        "--dim",
        "batch=1",
    ]
    variables = clean_environment(NPUFORGE_URL=service.url, TERM="xterm", COLUMNS="100")
    screen, terminal = os.openpty()
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=variables) as process:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert b"uploading wide.onnx" in shown
    assert b"100%" in shown
