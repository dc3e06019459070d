"""Every feature through every interface, on small and large inputs, beside a peer or a floor.

python -m benchmarks.wide CORPUS                  # under .ci/with-farm, also the Dask farm
python -m benchmarks.wide CORPUS --only run --only export --input detr --interface Client

A cell holds milliseconds, and in brackets the megabytes that all processes together gained at their
peaks, mapped files aside.
"""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import RealModel, peak_memory, print_head, print_row, seconds, warm_service
from benchmarks.wide import features, pages, subjects
from benchmarks.wide.features import Site, Ways, Work
from tests import farms

INTERFACES = {
    "HTTP": "http",
    "Client": "client",
    "CLI": "cli",
    "CLI alone": "alone",
    "Dask": "client",
}
ROUNDS = 5
ENOUGH_S = 3
"""A cell takes no further round once it has been timed for this long."""

MODELS = "20 nodes", subjects.LARGE_MODEL
GRAPHS = *MODELS, "5,000 nodes"
FEATURES = {
    "compile": (features.compile_, GRAPHS),
    "compile, inline data": (features.compile_inline, ["1M numbers"]),
    "gears": (features.gears, MODELS),
    "run": (features.run, MODELS),
    "run, transport": (features.run_transport, ["64 MB"]),
    "run, JSON": (features.run_json, ["20 nodes", "1M numbers"]),
    "check": (features.check, MODELS),
    "explain": (features.explain, MODELS),
    "verify": (features.verify, MODELS),
    "profile": (features.profile, GRAPHS),
    "plan": (features.plan, ["5,000 nodes"]),
    "export": (features.export, MODELS),
    "download": (features.download, MODELS),
    "list": (features.list_models, ["10", "1,000"]),
    "refresh": (features.refresh, ["10", "1,000"]),
}
PAGES = {
    "page, compile": ("#/compile", ["-"]),
    "page, build": ("#/builds", GRAPHS),
    "page, builds": ("#/builds", ["1,000"]),
    "page, kernels": ("#/kernels", ["-"]),
    "page, farm": ("#/farm", ["-"]),
    "page, docs": ("docs", ["-"]),
}


def make_inputs(corpus: Path, folder: Path) -> dict[str, Any]:
    return {
        "20 nodes": subjects.tangle(folder / "small", 20),
        "5,000 nodes": subjects.tangle(folder / "long", 5000),
        subjects.LARGE_MODEL: RealModel(corpus / subjects.LARGE_MODEL),
        "1M numbers": subjects.pipe(folder / "numbers", 1_000_000),
        "64 MB": subjects.pipe(folder / "bytes", 16_000_000),
        "10": 10,
        "1,000": 1000,
        "-": None,
    }


@contextmanager
def open_site(folder: Path, on_dask: bool) -> Iterator[Site]:
    with ExitStack() as stack:
        if on_dask:
            farm = stack.enter_context(farms.several_machines(folder))
            farm.await_health()
            service, plugins = farm.service, farm.service.folder / "plugins"
        else:
            (plugins := folder / "plugins").mkdir(parents=True)
            service = stack.enter_context(warm_service("--plugins", plugins))
        with service.client() as client, service.http() as http:
            yield Site(service, client, http, folder, plugins)


def measure(prepare: Callable[[], Work | None]) -> str:
    """The first round gives the memory. It gives the time too, if it is the only one."""
    if not (work := prepare()):
        return ""
    with peak_memory(os.getpid()) as before:
        pass
    with peak_memory(os.getpid()) as peaks:
        times = [seconds(work)]
    gained = sum(max(0, peak - before.get(pid, 0)) for pid, peak in peaks.items())
    while len(times) <= ROUNDS and sum(times) < ENOUGH_S:
        times.append(seconds(prepare()))
    taken = 1e3 * statistics.median(times[1:] or times)
    return f"{taken:.{int(taken < 10)}f}" + (f" ({gained / 1e6:.0f})" if gained > 5e6 else "")


def print_feature(
    name: str, size: str, ways: Callable[[Site], Ways], sites: dict[str, Site]
) -> None:
    def work_of(interface: str) -> Work | None:
        if interface == "Dask" and name in PAGES:
            return None
        made = ways(sites[interface])
        return getattr(made, INTERFACES[interface]) or (made.http if interface == "Dask" else None)

    cells = [measure(partial(work_of, interface)) for interface in sites]
    beside = ways(next(iter(sites.values())))
    print_row(name, size, *cells, measure(lambda: beside.peer), beside.peer_name)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that export_models.py wrote")
    names = dict.fromkeys(name.partition(",")[0] for name in FEATURES | PAGES)
    parser.add_argument("--only", choices=names, action="append")
    parser.add_argument("--input", action="append", help="as the table names it")
    parser.add_argument("--interface", choices=INTERFACES, action="append")
    arguments = parser.parse_args()
    has_farm = farms.DATABASE and farms.S3
    if "Dask" in (arguments.interface or ()) and not has_farm:
        parser.error("the Dask farm needs .ci/with-farm")
    arguments.only = arguments.only or list(names)
    arguments.interface = arguments.interface or [i for i in INTERFACES if i != "Dask" or has_farm]
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs = make_inputs(arguments.corpus, folder)
        started = {
            on_dask: stack.enter_context(open_site(folder / f"site-{on_dask:d}", on_dask))
            for on_dask in {interface == "Dask" for interface in arguments.interface}
        }
        sites = {interface: started[interface == "Dask"] for interface in arguments.interface}
        features.command("compile", inputs["20 nodes"].path, "--dim=batch=1")()  # For its bytecode.

        def print_rows(table: dict[str, tuple[Callable[..., Ways], Any]]) -> None:
            for name, (feature, sizes) in table.items():
                for size in sizes:
                    is_chosen = name.partition(",")[0] in arguments.only
                    if is_chosen and size in (arguments.input or sizes):
                        ways = lambda site: feature(site, inputs[size])  # noqa: B023, E731
                        print_feature(name, size, ways, sites)

        print_head("feature", "input", *sites, "beside", "which is")
        print_rows(FEATURES)
        if "page" in arguments.only and not pages.CHROMIUM:
            print("The pages need chromium, on PATH or in CHROMIUM.")
        elif "page" in arguments.only:
            page = stack.enter_context(pages.browser_page())
            print_rows({n: (partial(pages.visit, page, at), s) for n, (at, s) in PAGES.items()})


if __name__ == "__main__":
    main()
