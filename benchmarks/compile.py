"""Compiles over HTTP, beside ONNX Runtime opening, optimising, saving and flushing the same file.

python -m benchmarks.compile CORPUS [NAME ...]

Ratios say how many times as fast we are. Each round uses files that the service has never seen.
"""

import os
import shutil
import statistics
import tempfile
import time
from itertools import count
from pathlib import Path

import onnx

from benchmarks.harness import (
    RealModel,
    corpus_parser,
    geometric_means,
    median_seconds,
    print_head,
    print_row,
    real_models,
    warm_service,
)
from npuforge import Client

_serial = count(1)


def make_unseen(path: Path) -> None:
    """Append a doc string, which protobuf merges into the model, and let the disk settle."""
    with path.open("ab") as file:
        file.write(onnx.ModelProto(doc_string=str(next(_serial))).SerializeToString())
    os.sync()


def time_peer(model: RealModel, path: Path) -> dict[str, float]:
    saved = path.with_name("optimised.onnx")
    started = time.perf_counter()
    session = model.session(path, optimized_model_filepath=str(saved))
    with saved.open("rb") as file:
        os.fsync(file.fileno())
    times = {"peer": time.perf_counter() - started}
    session.run(None, model.inputs)
    times["peer run"] = time.perf_counter() - started
    del session
    saved.unlink()
    started = time.perf_counter()
    session = model.session(path)
    times["session"] = time.perf_counter() - started
    del session  # Only now, so that its teardown is not timed.
    return times


def time_ours(model: RealModel, path: Path, client: Client, precision: str) -> dict[str, float]:
    make_unseen(path)
    options = {"shapes": model.shapes, "precision": precision}
    started = time.perf_counter()
    built = client.compile(path, **options)
    first = time.perf_counter() - started
    built.run(model.inputs)
    result = time.perf_counter() - started
    request = {"onnx": client.upload(path), "options": options | {"use_cache": False}}
    again = median_seconds(lambda: client.connection.json("POST", "/compile", request), 3)
    built.delete()
    return {precision: result} | ({"first": first, "again": again} if precision == "origin" else {})


def measure(model: RealModel, client: Client, scratch: Path, rounds: int) -> dict[str, float]:
    path = Path(shutil.copy(model.path, scratch))
    assert model.dims is not None  # Read now, so that the peer is not charged for it.
    make_unseen(path)
    taken = [
        time_peer(model, path)
        | time_ours(model, path, client, "origin")
        | time_ours(model, path, client, "fp16")
        for _ in range(rounds)
    ]
    return {name: statistics.median(times[name] for times in taken) for name in taken[0]}


def main() -> None:
    arguments = corpus_parser(__doc__).parse_args()
    print_head(
        *("model", "MB", "peer, ms", "first compile, ms", "uploaded, ms"),
        *("first compile", "uploaded", "uploaded, beside a session with no save"),
        *("first result", "first result in fp16"),
    )
    ratios = []
    for model in real_models(arguments):
        with (
            warm_service("--devices", 1) as service,
            service.client() as client,
            tempfile.TemporaryDirectory() as scratch,
        ):
            t = measure(model, client, Path(scratch), arguments.rounds)
        ratios.append(
            [t["peer"] / t["first"], t["peer"] / t["again"], t["session"] / t["again"]]
            + [t["peer run"] / t[precision] for precision in ("origin", "fp16")]
        )
        print_row(
            model.name,
            model.megabytes,
            *(1e3 * t[k] for k in ("peer", "first", "again")),
            *ratios[-1],
        )
    print_row("geometric mean", "", "", "", "", *geometric_means(ratios))


if __name__ == "__main__":
    main()
