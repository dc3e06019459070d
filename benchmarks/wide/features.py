"""Each feature: the ways to ask for it, and the peer or the floor that it stands beside."""

import json
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import httpx
import onnx
from safetensors.numpy import save

from benchmarks.harness import RealModel, onnxruntime
from benchmarks.wide.subjects import as_json, inline_graph
from npuforge import Client, Model
from tests.catalog.workbench import scaling
from tests.samples import adder
from tests.servers import Service, clean_environment

Work = Callable[[], object]
GEARS = 1, 2, 4, 8


@dataclass
class Site:
    """A running service, and a folder for what is written."""

    service: Service
    client: Client
    http: httpx.Client
    folder: Path
    plugins: Path

    def ask(self, method: str, path: str, **request: Any) -> Work:
        """The answer is read and dropped, as by `curl`."""

        def work() -> None:
            with self.http.stream(method, path, **request) as response:
                for _ in response.raise_for_status().iter_raw():
                    pass

        return work

    def cli(self, *arguments: object) -> Work:
        return command(*arguments, "--url", self.service.url)

    def build(self, model: RealModel) -> Model:
        """Under a new name, so that nothing that was made for an earlier build serves it."""
        return self.client.compile(model.path, dims=model.dims, name=secrets.token_hex(4))


@dataclass
class Ways:
    """A round's work, by interface. Making these is not timed."""

    peer_name: str
    peer: Work
    http: Work | None = None
    client: Work | None = None
    cli: Work | None = None
    alone: Work | None = None


def python(*arguments: object) -> Work:
    # An installed package has its bytecode.
    environment = clean_environment(PYTHONDONTWRITEBYTECODE="")
    line = [sys.executable, "-P", *map(str, arguments)]
    return partial(subprocess.run, line, env=environment, stdout=subprocess.DEVNULL, check=True)


command = partial(python, "-m", "npuforge")


def _source(model: RealModel) -> list[object]:
    return [model.path, *(f"--dim={name}={size}" for name, size in model.dims.items())]


def _posting(site: Site, path: str, model: RealModel, **options: Any) -> Work:
    return site.ask("POST", path, json={"onnx": site.client.upload(model.path), "options": options})


def compile_(site: Site, model: RealModel) -> Ways:
    line, options = ["compile", *_source(model), "--no-cache"], {"dims": model.dims}
    return Ways(
        "ORT session",
        model.session,
        _posting(site, "/compile", model, use_cache=False, **options),
        partial(site.client.compile, model.path, use_cache=False, **options),
        site.cli(*line),
        command(*line),
    )


def compile_inline(site: Site, model: RealModel) -> Ways:
    content = inline_graph(model.inputs["x"], secrets.token_hex(4))
    (path := site.folder / "inline.json").write_bytes(content)
    return Ways(
        "`json.loads`",
        partial(json.loads, content),
        site.ask("POST", "/compile", content=content),
        partial(site.client.compile, path),
        site.cli("compile", path),
        command("compile", path),
    )


def gears(site: Site, model: RealModel) -> Ways:
    options = {"gears": [{"batch": size} for size in GEARS], "use_cache": False}
    line = ["compile", model.path, "--no-cache", *(f"--gear=batch={size}" for size in GEARS)]

    def sessions() -> None:
        for size in GEARS:
            geared = RealModel(model.folder)
            geared.dims = {"batch": size}
            geared.session()

    return Ways(
        f"{len(GEARS)} ORT sessions",
        sessions,
        _posting(site, "/compile", model, **options),
        partial(site.client.compile, model.path, **options),
        site.cli(*line),
        command(*line),
    )


def _loaded(site: Site, model: RealModel) -> Model:
    built = site.client.compile(model.path, dims=model.dims)
    if not any(built.id in device["models"] for device in site.client.devices()):
        built.run(model.inputs)
    return built


def run(site: Site, model: RealModel) -> Ways:
    """On a service the model is loaded already. Alone, the command compiles it too."""
    built, files = _loaded(site, model), ["-i", model.folder / "inputs.npz"]
    files += ["-o", site.folder / "outputs.npz"]
    octets = {"Content-Type": "application/octet-stream"}
    return Ways(
        "ORT run, 1 thread",
        partial(_one_thread_session(model.folder).run, None, model.inputs),
        site.ask("POST", f"{built.path}/run", content=save(model.inputs), headers=octets),
        partial(built.run, model.inputs),
        site.cli("run", built.id, *files),
        command("run", *_source(model), *files),
    )


@cache
def _one_thread_session(folder: Path) -> onnxruntime.InferenceSession:
    return RealModel(folder).session(intra_op_num_threads=1)


def run_transport(site: Site, model: RealModel) -> Ways:
    content = model.inputs["x"].tobytes()

    def there_and_back() -> None:
        near, far = socket.socketpair()
        with near, far, ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: far.sendall(far.recv(len(content), socket.MSG_WAITALL)))
            near.sendall(content)
            near.recv(len(content), socket.MSG_WAITALL)

    ways = run(site, model)
    ways.peer_name, ways.peer = "an echo over a socket", there_and_back
    return ways


def run_json(site: Site, model: RealModel) -> Ways:
    built = _loaded(site, model)
    content = json.dumps({"inputs": {"x": as_json(model.inputs["x"])}}).encode()
    (path := site.folder / "inputs.json").write_bytes(content)
    return Ways(
        "`json.loads`, `dumps`",
        lambda: json.dumps(json.loads(content)),
        site.ask("POST", f"{built.path}/run", content=content),
        cli=site.cli("run", built.id, "-i", path, "--json"),
        alone=command("run", *_source(model), "-i", path, "--json"),
    )


def check(site: Site, model: RealModel) -> Ways:
    return Ways(
        "`onnx.checker`, full",
        lambda: onnx.checker.check_model(onnx.load(model.path), full_check=True),
        _posting(site, "/check", model, dims=model.dims),
        partial(site.client.check, model.path, dims=model.dims),
        site.cli("check", *_source(model)),
        command("check", *_source(model)),
    )


def _question(name: str, site: Site, model: RealModel) -> Ways:
    built = site.client.compile(model.path, dims=model.dims)
    return Ways(
        "ORT session",
        model.session,
        site.ask("GET", f"{built.path}/{name}"),
        getattr(built, name),
        site.cli(name, built.id),
        command(name, *_source(model)),
    )


explain, profile = partial(_question, "explain"), partial(_question, "profile")


def plan(site: Site, model: RealModel) -> Ways:
    built = site.client.compile(model.path, dims=model.dims)
    return Ways("ORT session", model.session, site.ask("GET", f"{built.path}/plan"), built.plan)


def verify(site: Site, model: RealModel) -> Ways:
    built = site.client.compile(model.path, dims=model.dims)
    levels = onnxruntime.GraphOptimizationLevel

    def both_ways() -> None:
        for level in levels.ORT_DISABLE_ALL, levels.ORT_ENABLE_ALL:
            session = model.session(graph_optimization_level=level, intra_op_num_threads=1)
            session.run(None, model.inputs)

    return Ways(
        "ORT, plain and optimised",
        both_ways,
        site.ask("POST", f"{built.path}/verify", json={}),
        built.verify,
        site.cli("verify", built.id),
        command("verify", *_source(model)),
    )


def export(site: Site, model: RealModel) -> Ways:
    built, path = site.build(model), site.folder / "exported.onnx"
    return Ways(
        "ORT session, saved",
        partial(model.session, optimized_model_filepath=str(path)),
        site.ask("GET", f"{built.path}/onnx"),
        partial(built.export, path),
        site.cli("export", built.id, "-o", path),
        command("export", *_source(model), "-o", path),
    )


def download(site: Site, model: RealModel) -> Ways:
    built, path = site.build(model), site.folder / "built.npuf"
    return Ways(
        "copying the source",
        partial(shutil.copyfile, model.path, path),
        site.ask("GET", f"{built.path}/file"),
        partial(built.save, path),
        site.cli("models", "download", built.id, "-o", path),
        command("compile", *_source(model), "-o", path),
    )


def stock(site: Site, models: int) -> None:
    missing = models - len(site.client.models(limit=models))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: site.client.compile(adder()), range(missing)))


def list_models(site: Site, count: int) -> Ways:
    stock(site, count)
    content = site.http.get(f"/models?limit={count}").content
    return Ways(
        "`json.loads`, `dumps`",
        lambda: json.dumps(json.loads(content)),
        site.ask("GET", f"/models?limit={count}"),
        partial(site.client.models, count),
        site.cli("models", "list"),
    )


def refresh(site: Site, count: int) -> Ways:
    """One of `count` plug-ins has changed."""
    files = [site.plugins / f"op{index}.py" for index in range(count)]
    if missing := [file for file in files if not file.exists()]:
        for file in missing:
            file.write_text(scaling(file.stem.title(), 1))
        assert len(site.client.ops.refresh()["added"]) == len(missing)
    files[0].write_text(scaling("Op0", secrets.randbits(20)))
    return Ways(
        "reading the files",
        lambda: [file.read_bytes() for file in files],
        site.ask("POST", "/ops/refresh"),
        site.client.ops.refresh,
        site.cli("ops", "refresh"),
    )
