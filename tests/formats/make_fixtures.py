"""Keeps a data folder and a model file as today's code writes them.

Run `python -m tests.formats.make_fixtures` once for each new format. The fixtures of a format that
has been released are never made again: they stand for what users have on their disks.
"""

import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from engines.model.program import FORMAT
from tests.servers import ROOT, Service
from tests.support import graph, node

X = np.array([[1, -2, 3, 4], [0.5, 0, -1, 2]], np.float32)
W = np.arange(16, dtype=np.float32).reshape(4, 4) / 8 - 1


def fixtures_of(format):
    return Path(__file__).parent / f"format-{format}"


def _graphs(weights_digest):
    """`plain` has gears, fusion, a body, a host op and run-time sizes. Its weights are a blob."""
    body = {"inputs": ["i", "go", "v"], "nodes": [node("u", "Add", "v x")], "outputs": ["go", "u"]}
    nodes = [
        node("product", "MatMul", "x w"),
        node("act", "Relu", "product"),
        node("looped", "Loop", "n", attrs={"body": body}) | {"inputs": ["n", "", "act"]},
        node("y", "Neg", "looped", engine="host_cpu"),
        node("found", "NonZero", "x"),
    ]
    plain = graph({"x": ["batch", 4]}, nodes, "y found", {"n": np.int64(3)}, name="plain")
    plain["constants"].append(
        {"name": "w", "dtype": "float32", "shape": [4, 4], "blob": weights_digest}
    )
    plain["options"] = {"gears": [{"batch": 1}, {"batch": 2}]}
    calls = [node("a", "Swish2", "x", attrs={"beta": 2}), node("b", "ScaledSiLU", "x")]
    return plain, graph({"x": [2, 4]}, calls, "a b", name="custom")


def main():
    kept = fixtures_of(FORMAT)
    shutil.rmtree(kept, ignore_errors=True)
    (kept / "plugins").mkdir(parents=True)
    shutil.copy(ROOT / "examples/plugins/swish.py", kept / "plugins")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(kept / "plugins", Path(folder, "plugins"))
        with Service(folder, "--plugins", "plugins") as service, service.http() as http:
            definition = (ROOT / "examples/ops/scaled_silu.json").read_bytes()
            http.put("/ops/ScaledSiLU", content=definition).raise_for_status()
            digest = http.post("/blobs", content=W.tobytes()).json()["digest"]
            ids = {
                each["name"]: http.post("/compile", json=each).raise_for_status().json()["model_id"]
                for each in _graphs(digest)
            }
            download = http.get(f"/models/{ids['plain']}/file").raise_for_status()
            service.stop()
        with closing(sqlite3.connect(service.data_dir / "npuforge.db")) as database:
            database.execute("VACUUM")
        shutil.copytree(service.data_dir, kept / "data", ignore=shutil.ignore_patterns("*lock"))
    (kept / "plain.npuf").write_bytes(download.content)
    (kept / "model-ids.json").write_text(json.dumps(ids, indent=2) + "\n")


if __name__ == "__main__":
    main()
