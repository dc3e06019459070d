"""What the benchmarks share: the corpus, a service, ONNX Runtime, clocks and tables."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime

from tests.servers import Service, wait_for


@dataclass
class RealModel:
    """One folder that `export_models.py` wrote."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def path(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def megabytes(self) -> int:
        return round(self.path.stat().st_size / 1e6)

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return dict(np.load(self.folder / "inputs.npz"))

    @property
    def expected(self) -> dict[str, Any]:
        return dict(np.load(self.folder / "expected.npz"))

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(array.shape) for name, array in self.inputs.items()}

    @cached_property
    def dims(self) -> dict[str, int]:
        return {
            dim.dim_param: size
            for port in onnx.load(self.path).graph.input
            if port.name in self.shapes
            for dim, size in zip(
                port.type.tensor_type.shape.dim, self.shapes[port.name], strict=True
            )
            if dim.dim_param
        }

    def closeness(self, actual: dict[str, Any]) -> tuple[float, float]:
        """Of the worst output: the largest error over the largest value, and the cosine."""
        errors, cosines = [], []
        for name, wanted in self.expected.items():
            a, b = (array.astype(np.float64).ravel() for array in (actual[name], wanted))
            errors.append(np.abs(a - b).max() / np.abs(b).max())
            cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
        return np.max(errors), np.min(cosines)  # Unlike Python's own, these keep a NaN.

    def session(self, path: Path | None = None, **settings: Any) -> onnxruntime.InferenceSession:
        """ONNX Runtime with its default optimisations, and the same fixed shapes that we get."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        for name, size in self.dims.items():
            options.add_free_dimension_override_by_name(name, size)
        for name, value in settings.items():
            setattr(options, name, value)
        return onnxruntime.InferenceSession(path or self.path, options, ["CPUExecutionProvider"])


def corpus_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="the folder that export_models.py wrote")
    parser.add_argument("names", nargs="*", help="by default, every model in it")
    parser.add_argument("--rounds", type=int, default=5)
    return parser


def real_models(arguments: argparse.Namespace) -> list[RealModel]:
    found = sorted(path.parent.name for path in arguments.corpus.glob("*/expected.npz"))
    return [RealModel(arguments.corpus / name) for name in arguments.names or found]


@contextmanager
def warm_service(*flags: object) -> Iterator[Service]:
    """A service in a new folder, whose workers and devices have started."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(Path(folder), *flags) as service,
        service.client() as client,
    ):
        wait_for(lambda: all(p["state"] != "starting" for p in client.workers() + client.devices()))
        yield service


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work: Callable[[], object], rounds: int, *, after_one: bool = False) -> float:
    if after_one:
        work()
    return statistics.median(seconds(work) for _ in range(rounds))


@contextmanager
def peak_memory(pid: int) -> Iterator[dict[int, int]]:
    """Samples the most that a process, and each below it, held of its own: mapped files aside."""
    peaks: dict[int, int] = {}
    root, done = psutil.Process(pid), threading.Event()

    def sample() -> None:
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peaks[process.pid] = max(peaks.get(process.pid, 0), memory.rss - memory.shared)

    def watch() -> None:
        while not done.wait(0.05):
            sample()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
        sample()


def print_row(*cells: object) -> None:
    shown = (
        f"{cell:.3g}" if isinstance(cell, float) and 0 < cell < 100 else cell for cell in cells
    )
    print(
        "|",
        " | ".join(f"{c:.0f}" if isinstance(c, float) else str(c) for c in shown),
        "|",
        flush=True,
    )


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|" + "---|" * len(titles))


def geometric_means(rows: Iterable[Sequence[float]]) -> list[float]:
    return [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
