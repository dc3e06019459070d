"""Small requests: beside their floors, and while the service is under load.

python -m benchmarks.latency
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import median_seconds, print_head, print_row, seconds, warm_service
from tests.samples import adder, chain
from tests.servers import ROOT, Service, clean_environment

EXAMPLE = ROOT / "examples" / "mlp.json"
PROBES = "/healthz", "/ops"
UPLOAD_MB = 500
QUEUED_JOBS = 200


def beside_floors(service: Service) -> None:
    print_head("request", "ms", "floor", "its ms", "times as long")
    with service.http() as http:
        post = partial(http.post, "/compile", content=EXAMPLE.read_bytes())
        post().raise_for_status()
        ours, floor = (1e3 * median_seconds(f, 1000) for f in (post, partial(http.get, "/healthz")))
    print_row("a repeated small compile", ours, "GET /healthz", floor, ours / floor)

    def python(*arguments: object) -> float:
        command = [sys.executable, *map(str, arguments)]
        run = partial(
            subprocess.run, command, env=clean_environment(), capture_output=True, check=True
        )
        return 1e3 * median_seconds(run, 11)

    ours = python("-m", "npuforge", "compile", EXAMPLE, "--url", service.url)
    floor = python("-c", "import httpx")
    print_row("`npuforge compile`, cached", ours, '`python -c "import httpx"`', floor, ours / floor)


def probe(service: Service, goes_on: subprocess.Popen[bytes] | None) -> dict[str, float]:
    """Each probe's 99th percentile in ms, over 300 turns or for as long as a process lives."""
    times: dict[str, list[float]] = {path: [] for path in PROBES}
    with service.http() as http:
        while goes_on.poll() is None if goes_on else len(times[PROBES[0]]) < 300:
            for path in PROBES:
                times[path].append(seconds(lambda: http.get(path).raise_for_status()))  # noqa: B023
            time.sleep(0.002)
    return {path: 1e3 * float(np.percentile(each, 99)) for path, each in times.items()}


def under_load(service: Service) -> None:
    idle = probe(service, None)
    with tempfile.TemporaryDirectory() as folder, service.client() as client:
        (path := Path(folder, "blob")).write_bytes(os.urandom(1_000_000) * UPLOAD_MB)
        digest = client.upload(json.dumps(adder(nodes=chain(5000))).encode())
        for index in range(QUEUED_JOBS):
            request = {"graph": digest, "options": {"max_streams": index + 1}}
            client.connection.json("POST", "/compile", request, headers={"Prefer": "respond-async"})
        script = "import sys, npuforge; npuforge.Client(sys.argv[1]).upload(sys.argv[2])"
        command = [sys.executable, "-c", script, service.url, str(path)]
        with subprocess.Popen(command, env=clean_environment()) as upload:
            loaded = probe(service, upload)
        assert upload.returncode == 0 and client.jobs("queued"), "the load ended too soon"
    print_head("p99, ms", "idle", f"during a {UPLOAD_MB} MB upload and a queue", "more")
    for path_name in PROBES:
        print_row(
            f"GET {path_name}",
            idle[path_name],
            loaded[path_name],
            loaded[path_name] - idle[path_name],
        )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with warm_service() as running:
        beside_floors(running)
        print()
        under_load(running)
