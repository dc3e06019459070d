"""The catalog of a running service."""

import json
import re
import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
from click.testing import CliRunner

from engines.catalog.definitions import Package
from engines.inspection.table import supported_ops_page
from engines.simulator.model_file import write_model_file
from npuforge import Refused
from npuforge.cli import main
from tests.catalog.workbench import EXAMPLES, HEAD, X, call, chain, scaling
from tests.servers import Service
from tests.support import graph, node, toolchain

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog")
    (folder / "plugins").mkdir()
    shutil.copy(EXAMPLES / "plugins/swish.py", folder / "plugins")
    with Service(folder, "--plugins", "plugins", NPUFORGE_TOKEN="the-admin-token") as running:
        yield running


@pytest.fixture
def http(server):
    with server.http() as connected:
        yield connected


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


def write(server, client, name, text):
    (server.folder / "plugins" / f"{name}.py").write_text(text)
    return client.ops.refresh()


def factor(model):
    return model.run({"x": X})["y"][0, 0]


def test_builtin_and_custom_ops_are_listed_alike(http):
    def names(**filters):
        return {op["name"] for op in http.get("/ops", params=filters).json()["ops"]}

    (swish,) = http.get("/ops?engine=custom&name=swish2").json()["ops"]
    wanted = {"engine": "custom", "kernel_lib": "custom", "compute_cost": 0, "file": "swish.py"}
    assert swish["kernels"][0].items() >= wanted.items()
    assert {"Swish2", "Relu", "StringConcat"} <= names()
    assert "ai.onnx.ml::CastMap" not in names()
    assert {"Attention", "SwiGLU"} <= names(library="transformer") - names(library="basic")
    assert "com.microsoft::GroupQueryAttention" in names(engine="aicore")
    assert "MatMul" in names(engine="aicore", type="fp32", target="ascend910b2")
    assert "MatMul" not in names(engine="aicore", type="fp32", target="ascend310p3")
    for field in "engine", "library", "target", "type":
        assert http.get("/ops", params={field: "nope"}).status_code == 422

    relu = http.get("/ops/Relu").json()
    assert relu.keys() == http.get("/ops/Swish2").json().keys()
    assert relu["kernels"][0]["constraints"]
    assert "Did you mean 'Relu'?" in http.get("/ops/Rellu").json()["errors"][0]["message"]
    listed = http.get("/engines").json()
    assert [library["name"] for library in listed["libraries"]] == ["basic", "transformer"]
    assert [e["name"] for e in listed["engines"]][:3] == ["local", "custom", "aicore"]


def test_the_etag_holds_until_a_change(http):
    known = {"If-None-Match": http.get("/ops").headers["ETag"]}
    http.post("/ops/refresh")
    assert http.get("/ops", headers=known).status_code == 304
    assert http.get("/ops?engine=vector", headers=known).status_code == 200
    http.put("/ops/Tagged", json=chain("Neg"))
    assert http.get("/ops", headers=known).status_code == 200


def test_mistakes_have_their_statuses(http):
    with_mark = b"\xef\xbb\xbf" + json.dumps(chain("Neg")).encode()
    assert http.put("/ops/my.domain::Marked", content=with_mark).status_code == 200
    for method, path, content, status in [
        ("PUT", "/ops/New", b"{", 400),
        ("PUT", "/ops/New", b"[]", 422),
        ("PUT", "/ops/New", json.dumps(chain("Nope")), 422),
        ("PUT", "/ops/New", json.dumps(chain("Neg", doc="\ud800")), 400),
        ("PUT", "/ops/a b", with_mark, 422),
        ("PUT", "/ops/Relu", with_mark, 409),
        ("PUT", "/ops/Swish2", with_mark, 409),
        ("DELETE", "/ops/Relu", None, 409),
        ("DELETE", "/ops/Nope", None, 404),
        ("POST", "/ops/Swish2/rollback", None, 404),
        ("POST", "/ops/check", b'{"op": "Relu", "inputs": [], "target": "z80"}', 422),
    ]:
        assert (path, http.request(method, path, content=content).status_code) == (path, status)


def test_only_an_admin_changes_ops(server):
    made = CliRunner().invoke(
        main, ["tokens", "create", "ada", "--data-dir", str(server.data_dir), "--json"]
    )
    with server.http(json.loads(made.stdout)["token"]) as http:
        assert http.get("/ops/Swish2").status_code == 200
        changes = [("POST", "refresh"), ("PUT", "A"), ("DELETE", "A"), ("POST", "A/rollback")]
        assert {http.request(how, f"/ops/{path}").status_code for how, path in changes} == {403}


def test_only_builds_that_use_a_changed_op_miss_the_cache(server, client):
    write(server, client, "deep", scaling("Deep", 2))
    client.ops.define("Wrapper", chain("Deep"))
    graphs = [call(op) for op in ("Deep", "Wrapper", "Swish2", "Tanh")]
    for each in graphs:
        client.compile(each)
    write(server, client, "deep", scaling("Deep", 3))
    assert [client.compile(each).cached for each in graphs] == [False, False, True, True]
    client.ops.define("Tanh", chain("Neg", replaces_builtin=True))
    assert factor(client.compile(graphs[3])) == -1
    client.ops.delete("Tanh")


def test_a_failing_kernel_harms_no_other_run(server, client):
    write(server, client, "bad", HEAD + "@custom_op('Bad')\ndef kernel(x):\n    raise SystemExit\n")
    pids = [device["pid"] for device in client.devices()]
    with pytest.raises(Refused, match="Bad failed") as refusal:
        client.compile(call("Bad")).run({"x": X})
    assert refusal.value.codes == {"kernel_failed"}
    assert factor(client.compile(call("Swish2", {"beta": 0}))) == 0.5
    assert [device["pid"] for device in client.devices()] == pids


def test_listing_does_not_wait_for_a_refresh(server, client):
    began, may_end = server.folder / "began", server.folder / "may-end"
    slow = f"import os, time\nopen({str(began)!r}, 'w')\n"
    slow += f"while not os.path.exists({str(may_end)!r}): time.sleep(0.01)\n" + scaling("Slow", 1)
    with ThreadPoolExecutor(1) as pool:
        refresh = pool.submit(write, server, client, "slow", slow)
        while not (began.exists() or refresh.done()):
            time.sleep(0.01)
        assert client.ops.list(name="Slow")["ops"] == []
        may_end.touch()
        assert refresh.result()["added"] == ["Slow"]


def test_an_uploaded_model_names_only_versions_that_the_operator_loaded(client, bench, tmp_path):
    bench.write(foreign=scaling("Foreign", 2))
    built, path = bench.build(call("Foreign")), tmp_path / "foreign.npuf"
    path.write_bytes(b"".join(write_model_file(built.program, built.blobs, built.tools.catalog)))
    package = bench.store.snapshot.entries["Foreign"].content
    assert Package.read(package).sources
    client.upload(package)
    with pytest.raises(Refused) as refusal:
        client.upload_model(path)
    assert refusal.value.codes == {"unknown_op_version"}


def test_a_model_outlives_its_op_and_a_restart(server, client, tmp_path):
    write(server, client, "gone", scaling("Gone", 2))
    write(server, client, "held", scaling("Held", 2))
    write(server, client, "held", scaling("Held", 3))
    client.ops.roll_back("Held")
    client.ops.define("Kept", chain("Held", "Neg"))
    model = client.compile(call("Gone"))
    model.save(tmp_path / "gone.npuf")
    (server.folder / "plugins/gone.py").unlink()
    before = client.ops.refresh()
    assert before["removed"] == ["Gone"]

    server.kill()
    server.start()
    assert client.ops.list()["generation"] == before["generation"]
    assert factor(model) == factor(client.upload_model(tmp_path / "gone.npuf")) == 2
    assert factor(client.compile(call("Kept"))) == -2
    assert [each["in_service"] for each in client.ops.show("Held")["versions"]] == [False, True]
    with pytest.raises(Refused, match="There is no op 'Gone'"):
        client.compile(call("Gone"))
    client.ops.roll_back("Gone", model.assignments[0]["op_version"][:12])
    assert client.compile(call("Gone")).cached


def test_eight_clients_see_whole_generations_through_200_changes(server, client):
    """One file holds both ops, so a list or a build that mixed two generations would show."""
    done, path = Event(), server.folder / "plugins/pair.py"
    both = graph({"x": [1, 4]}, [node("y", "PairA", "x"), node("z", "PairB", "x")], "y z")
    check = {"op": "PairA", "inputs": [{"dtype": "float32", "shape": [1]}]}
    feed = {"inputs": {"x": {"dtype": "float32", "shape": [1, 4], "data": [1] * 4}}}

    def versions(http):
        listed = http.get("/ops?engine=custom&name=Pair").raise_for_status().json()
        return listed["generation"], tuple(op["version"] for op in listed["ops"])

    def use(number):
        lists, checks, runs = [], [], []
        with server.http() as http:
            while not done.wait(0.25):
                lists.append(versions(http))
                checked = http.post("/ops/check", json=check).raise_for_status().json()
                checks.append((checked["generation"], checked["op_version"]))
                answer = http.post("/compile", json=both)
                if answer.status_code == 422:
                    assert [e["code"] for e in answer.json()["errors"]] == ["unknown_op"] * 2
                    continue
                report = answer.raise_for_status().json()
                run = http.post(f"/models/{report['model_id']}/run", json=feed).raise_for_status()
                named = tuple(row["op_version"] for row in report["assignments"])
                runs.append((named, [t["data"][0] for t in run.json()["outputs"].values()]))
        return lists, checks, runs

    with server.http() as http, ThreadPoolExecutor(8) as pool:
        truth, factors = dict([versions(http)]), {}
        users = [pool.submit(use, number) for number in range(8)]
        try:
            for step in range(1, 201):
                if step % 5:
                    path.write_text(scaling("PairA", step) + scaling("PairB", -step))
                else:
                    path.unlink()
                assert not client.ops.refresh()["errors"]
                generation, truth[generation] = versions(http)
                factors[truth[generation]] = [step, -step]
        finally:
            done.set()
    assert len(truth) == 201
    for user in users:
        lists, checks, runs = user.result()
        assert runs
        assert all(seen == truth[generation] for generation, seen in lists)
        assert all(seen == (*truth[generation], None)[0] for generation, seen in checks)
        assert all(computed == factors[named] for named, computed in runs)


def test_the_guide(server, monkeypatch):
    """Its files are written, and each command must print the lines that follow it."""
    monkeypatch.chdir(server.folder)
    runner = CliRunner(env={"NPUFORGE_URL": server.url, "NPUFORGE_TOKEN": server.token})
    blocks = r"(?:^`(\S+)`:\n\n)?^```\w+\n(.*?)^```"
    commands = 0
    for name, text in re.findall(blocks, (DOCS / "custom-ops.md").read_text(), re.M | re.S):
        if name:
            Path(name).write_text(text)
            continue
        for command, *lines in map(str.splitlines, text.split("$ npuforge ")[1:]):
            result = runner.invoke(main, shlex.split(command), catch_exceptions=False)
            assert result.exit_code == 0, result.output
            assert set(lines) <= set(result.output.splitlines()), result.output
            commands += 1
    assert commands == 6


def test_the_table_of_supported_ops_is_current():
    way_out = "run: python -m engines.inspection.table > docs/supported-ops.md"
    assert (DOCS / "supported-ops.md").read_text() == supported_ops_page(toolchain()), way_out


def test_register_copies_a_plugin_with_its_siblings_and_rollback_undoes_it(server, tmp_path):
    runner = CliRunner(env={"NPUFORGE_URL": server.url, "NPUFORGE_TOKEN": server.token})
    (tmp_path / "mine.py").write_text("from _factor import K\n" + scaling("Mine", "K"))
    register = [
        "ops",
        "register",
        str(tmp_path / "mine.py"),
        "--plugins",
        f"{server.folder}/plugins",
    ]
    for number, told in (2, "added    Mine"), (3, "changed  Mine"):
        (tmp_path / "_factor.py").write_text(f"K = {number}\n")
        assert told in runner.invoke(main, register).output
    assert "changed  Mine" in runner.invoke(main, ["ops", "rollback", "Mine"]).output
    assert "Mine " in runner.invoke(main, ["ops", "list", "--engine", "custom"]).output
    with server.client() as client:
        assert factor(client.compile(call("Mine"))) == 2
