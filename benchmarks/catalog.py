"""A refresh and a listing among many custom ops: `python -m benchmarks.catalog [COUNT]`."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from tests.catalog.workbench import call, scaling
from tests.servers import Service

ROUNDS = 21
SLOW_IMPORT_S = 2


def timed_ms(action):
    start = time.perf_counter()
    answer = action().raise_for_status()
    return (time.perf_counter() - start) * 1e3, answer


def median_ms(action):
    return median(timed_ms(action)[0] for _ in range(ROUNDS))


def measure(http, plugins, count):
    def refresh():
        return http.post("/ops/refresh")

    def listing():
        return http.get("/ops?engine=custom")

    for index in range(count):
        (plugins / f"op{index}.py").write_text(scaling(f"Op{index}", 1))
    first_ms, answer = timed_ms(refresh)
    assert len(answer.json()["added"]) == count
    time.sleep(2)  # Files that are younger are read again, in case their times hide a change.

    refreshes = []
    for turn in range(ROUNDS):
        (plugins / "op0.py").write_text(scaling("Op0", turn + 2))
        took_ms, answer = timed_ms(refresh)
        assert answer.json()["changed"] == ["Op0"]
        refreshes.append(took_ms)
    small = call("Relu") | {"options": {"use_cache": False}}
    compile_ms = median_ms(lambda: http.post("/compile", json=small))
    idle_ms = median_ms(listing)

    (plugins / "slow.py").write_text(f"import time\ntime.sleep({SLOW_IMPORT_S})\n")
    with ThreadPoolExecutor(1) as pool:
        slow, during = pool.submit(refresh), []
        while not slow.done():
            during.append(timed_ms(listing)[0])

    limit_ms = max(10 * compile_ms, 100)
    print(f"first refresh, {count} files   {first_ms:8.1f} ms")
    print(f"small uncached compile       {compile_ms:8.1f} ms")
    print(f"refresh, one file changed    {median(refreshes):8.1f} ms (limit {limit_ms:.0f})")
    print(f"listing                      {idle_ms:8.1f} ms")
    print(f"listing during a refresh     {median(during):8.1f} ms (longest {max(during):.1f})")
    return median(refreshes) < limit_ms and max(during) < SLOW_IMPORT_S * 1e3 / 2


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        plugins = Path(folder, "plugins")
        plugins.mkdir()
        with Service(folder, "--plugins", plugins) as service, service.http() as http:
            return measure(http, plugins, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000)
    sys.exit(0 if main(parser.parse_args().count) else 1)
