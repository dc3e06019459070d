"""The farm: the cost of a job, throughput by workers, and the dispatcher's ceiling.

python -m benchmarks.farm                  # one machine
.ci/with-farm python -m benchmarks.farm    # also Dask, PostgreSQL and S3
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import uvloop

from npuforge import Client
from service.core import Service
from service.farm.executor import OnStage, Process
from service.farm.machine import Machine
from service.farm.messages import Message
from service.settings import Settings
from service.store.database import Database
from service.store.tokens import Caller
from tests import farms
from tests.samples import adder, chain
from tests.servers import wait_for

SLEEPERS = 64
SLEEP_S = 0.05
AFRESH = {"use_cache": False}


@contextmanager
def start(setup: str, workers: int) -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as folder:
        if setup == "one machine":
            starting = farms.one_machine(Path(folder), "--workers", workers)
        else:
            flags = "--workers", 1, "--devices", 0
            starting = farms.several_machines(Path(folder), members=workers, member_flags=flags)
        with starting as farm:
            wait_for(lambda: [row["state"] for row in farm.admin.workers()] == ["idle"] * workers)
            yield farm.admin


def compiler_of(client: Client, graph: dict[str, Any], **options: Any) -> Callable[[], object]:
    request = {"graph": client.upload(json.dumps(graph).encode()), "options": options}
    content = json.dumps(request).encode()
    return lambda: client.connection.request("POST", "/compile", content=content)


def median_ms(work: Callable[[], object], repeats: int = 100) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)


def measure_cost(setup: str) -> None:
    with start(setup, workers=1) as client:
        job = median_ms(compiler_of(client, graph := adder(), **AFRESH))
        compiling = statistics.median(1000 * sum(j["stages_s"].values()) for j in client.jobs())
        cached = median_ms(compiler_of(client, graph), 1000)
        health = median_ms(lambda: client.connection.request("GET", "/healthz"), 1000)
    print(f"{setup}: a job costs {job - compiling:.1f} ms beside its compile of {compiling:.1f} ms")
    print(f"{setup}: a cached request {cached:.2f} ms, {cached / health:.2f} times /healthz")


def measure_throughput(setup: str, rounds: int = 5) -> None:
    """The two farms take turns, so that a change in the machine's speed hits both."""
    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        clients = {workers: stack.enter_context(start(setup, workers)) for workers in (1, 2)}
        for nodes, jobs in (2_000, 16), (10_000, 6):
            graph, rates = adder(nodes=chain(nodes)), {1: [], 2: []}
            for _ in range(rounds):
                for workers, client in clients.items():
                    compile_once = compiler_of(client, graph, **AFRESH)
                    started = time.perf_counter()
                    for done in [threads.submit(compile_once) for _ in range(jobs)]:
                        done.result()
                    rates[workers].append(jobs / (time.perf_counter() - started))
            one, two = map(statistics.median, rates.values())
            print(
                f"{setup}, {nodes:,} nodes: {one:.2f} jobs/s with 1 worker, {two:.2f} with 2: "
                f"{two / one:.2f} times"
            )


class Sleepers(Machine):
    """Compiles the first order. For every later one, a slot sleeps and repeats that reply."""

    reply: Message = []

    async def start(self, on_change: Callable[[], None]) -> None:
        await super().start(lambda: None)
        self.processes = {
            str(n): Process(str(n), "worker", "asleep", "ready", None) for n in range(SLEEPERS)
        }
        on_change()

    async def call(
        self, process_id: str, order: Message, time_limit_s: float, on_stage: OnStage
    ) -> Message:
        self.reply = self.reply or await super().call("worker-0", order, time_limit_s, on_stage)
        await asyncio.sleep(SLEEP_S)
        return self.reply


async def jobs_a_second(settings: Settings, jobs: int = 2048) -> float:
    with closing(Database(settings)) as database:
        service = Service(settings, database, Sleepers(settings), None)
        async with service.running():
            callers = [Caller(f"client-{n}", "compiler") for n in range(16)]
            body = json.dumps(adder(options=AFRESH)).encode()
            specs = [await service.compiles.specify(body, caller) for caller in callers]
            await service.compiles.compile(specs[0], callers[0])
            started = time.perf_counter()
            await asyncio.gather(
                *(service.compiles.compile(specs[n % 16], callers[n % 16]) for n in range(jobs))
            )
            return jobs / (time.perf_counter() - started)


def measure_ceiling(setup: str) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        url = None if setup == "one machine" else stack.enter_context(farms.new_database())
        rate = uvloop.run(
            jobs_a_second(Settings(data_dir=folder, database=url, workers=1, devices=0))
        )
    print(
        f"{'PostgreSQL' if url else 'SQLite'}: the dispatcher commits and ends {rate:.0f} jobs/s "
        f"of the {SLEEPERS / SLEEP_S:.0f} that {SLEEPERS} sleeping workers could take"
    )


def main() -> None:
    measures = {"cost": measure_cost, "throughput": measure_throughput, "ceiling": measure_ceiling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=measures, action="append")
    chosen = parser.parse_args().only or measures
    setups = ["one machine"] + (["Dask"] if farms.DATABASE and farms.S3 else [])
    for name in chosen:
        for setup in setups:
            measures[name](setup)


if __name__ == "__main__":
    main()
