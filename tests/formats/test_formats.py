"""What an earlier npuforge left on disk still opens and runs, and a later one's is refused."""

import json
import shutil
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest

from engines.model.program import FORMAT
from tests.formats.make_fixtures import W, X, fixtures_of
from tests.fuzz.cases import with_program
from tests.samples import codes
from tests.servers import Service, npuforge
from tests.support import assert_same, graph, node

every_format = pytest.mark.parametrize("kept", [*map(fixtures_of, range(1, FORMAT + 1))])


def check_plain(model):
    for x in X, X[:1]:
        expected = {"y": -(np.maximum(x @ W, 0) + 3 * x), "found": np.array(np.nonzero(x))}
        assert_same(model.run({"x": x}), expected)


def swish(beta):
    return X / (1 + np.exp(-beta * X))


@every_format
def test_a_data_folder_keeps_its_models_and_its_ops(kept, tmp_path):
    shutil.copytree(kept, tmp_path, dirs_exist_ok=True)
    ids = json.loads((kept / "model-ids.json").read_text())
    with Service(tmp_path, "--plugins", "plugins") as service, service.client() as client:
        check_plain(client.model(ids["plain"]))
        assert_same(client.model(ids["custom"]).run({"x": X}), {"a": swish(2), "b": swish(1)})
        calls = [node("a", "Swish2", "x"), node("b", "ScaledSiLU", "x", attrs={"beta": 3})]
        anew = client.compile(graph({"x": [2, 4]}, calls, "a b"))
        assert_same(anew.run({"x": X}), {"a": swish(1), "b": swish(3)})
        with service.http() as http:
            for view in "report", "plan", "profile", "file":
                assert http.get(f"/models/{ids['custom']}/{view}").status_code == 200


@every_format
def test_a_model_file_runs(kept, http, client):
    answer = http.post("/models", content=(kept / "plain.npuf").read_bytes())
    check_plain(client.model(answer.json()["model_id"]))


def test_a_newer_model_file_is_refused(http):
    newer = msgspec.msgpack.encode({"format": FORMAT + 1, "whatever": "it will hold"})
    data = with_program((fixtures_of(1) / "plain.npuf").read_bytes(), lambda _: newer)
    answer = http.post("/models", content=data)
    assert codes(answer) == ["unknown_format"]
    assert "Upgrade npuforge" in answer.text


def test_a_newer_data_folder_is_refused_and_left_as_it_is(tmp_path):
    folder = shutil.copytree(fixtures_of(1) / "data", tmp_path / "data")
    with closing(sqlite3.connect(folder / "npuforge.db")) as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
        database.commit()
        before, files = list(database.iterdump()), set(folder.glob("blobs/**/*"))
        outcome = npuforge("serve", "--port", 0, "--data-dir", folder)
        assert outcome.returncode and "newer npuforge" in outcome.stderr
        assert "Traceback" not in outcome.stderr
        assert list(database.iterdump()) == before
        assert files and files <= set(folder.glob("blobs/**/*"))
