"""`npuforge worker`: a Machine inside a Dask worker, which joins again whenever it is cut off."""

import asyncio
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from itertools import count
from typing import Any

from distributed import Security, Worker, get_worker
from distributed.core import rpc

from service.errors import CannotStart
from service.farm.dask_setup import (
    EXTENSION,
    NO_DASHBOARD,
    STAGE_TOPIC,
    configure_dask,
    find_scheduler,
    on_stop_signal,
    protocol_for,
)
from service.farm.executor import Casualty, Interrupted
from service.farm.machine import Machine
from service.farm.messages import Message
from service.logs import log, start_logging
from service.settings import WorkerSettings
from service.store.files import DRAFT_LIFETIME_S, BlobFiles
from service.version import farm_version

_REJOIN_PAUSE_S = 0.5
_HANDOVER_S = 5
_STAGE_DELAY_S = 0.1


class Member:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        self._machine = Machine(settings)
        self._version = farm_version()
        self._server_id = settings.server_id
        self._worker: Worker | None = None
        self._calls: dict[str, tuple[str, asyncio.Task[Message]]] = {}
        self._is_leaving = False
        self._revision = 0

    async def run(self, announce: Callable[[str], None]) -> None:
        address, security = find_scheduler(self._settings, self._settings.host)
        stop = on_stop_signal()
        try:
            await self._machine.start(self._note_change)
            joined = asyncio.create_task(self._stay_joined(address, security, announce))
            stopped = asyncio.create_task(stop.wait())
            await asyncio.wait([joined, stopped], return_when=asyncio.FIRST_COMPLETED)
            if not joined.done():
                await self._drain()
                joined.cancel()
            with suppress(asyncio.CancelledError):
                await joined
        finally:
            await self._machine.close()

    def report(self, _: object = None) -> dict[str, Any]:
        processes = [] if self._is_leaving else map(astuple, self._machine.processes.values())
        return {
            "version": self._version,
            "revision": self._revision,
            "server_id": self._server_id,
            "processes": list(processes),
        }

    async def fulfil(
        self, call_id: str, process_id: str, order: bytes, time_limit_s: float, stages: list[str]
    ) -> Message | Exception:
        """Errors are returned, since Dask would log each as a fault of the task."""
        worker = self._worker
        if worker is None or self._is_leaving:
            return Interrupted()

        def tell() -> None:
            if call_id in self._calls:
                worker.log_event(STAGE_TOPIC, {"call": call_id, "stages": list(stages)})

        def on_stage(stage: str) -> None:
            """A message costs three processes' time, so a short job's stages go with its result."""
            stages.append(stage)
            asyncio.get_running_loop().call_later(_STAGE_DELAY_S, tell)

        # The API server gives a process one order at a time, so an older one has lost its sender.
        for other, (busy_process, _) in list(self._calls.items()):
            if busy_process == process_id:
                await self.cancel(other)
        call = asyncio.create_task(self._machine.call(process_id, [order], time_limit_s, on_stage))
        self._calls[call_id] = process_id, call
        try:
            await asyncio.wait([call])
            return Interrupted() if call.cancelled() else call.result()
        except (Casualty, Interrupted) as error:
            return error
        finally:
            call.cancel()
            del self._calls[call_id]

    async def cancel(self, call_id: str) -> None:
        if call_id in self._calls:
            (call := self._calls[call_id][1]).cancel()
            await asyncio.wait([call])

    def _note_change(self) -> None:
        self._revision += 1

    async def _drain(self) -> None:
        self._is_leaving = True
        self._note_change()
        if calls := [call for _, call in self._calls.values()]:
            await asyncio.wait(calls, timeout=self._settings.drain_timeout)
        # The results are fetched from here, after which the scheduler lets go of them.
        with suppress(TimeoutError):
            async with asyncio.timeout(_HANDOVER_S):
                while self._worker and self._worker.state.tasks:
                    await asyncio.sleep(0.05)

    async def _stay_joined(
        self, address: str, security: Security, announce: Callable[[str], None]
    ) -> None:
        while True:
            try:
                name = await self._ask_to_join(address, security)
                async with self._make_worker(address, security, name) as self._worker:
                    announce(name)
                    await self._worker.finished()
            except (OSError, RuntimeError, ValueError, TimeoutError) as error:
                log(
                    "cannot join the farm yet", logging.WARNING, cause=str(error.__cause__ or error)
                )
            finally:
                self._worker = None
                for call_id in list(self._calls):
                    await self.cancel(call_id)
            await asyncio.sleep(_REJOIN_PAUSE_S)

    async def _ask_to_join(self, address: str, security: Security) -> str:
        """Our name. Dask admits each name once, and so no two machines have the same device ids."""
        async with rpc(
            address, connection_args=security.get_connection_args("worker")
        ) as scheduler:
            version = await scheduler.npuforge_version()
            workers = (await scheduler.identity(n_workers=-1))["workers"]
        if version != self._version:
            raise CannotStart(
                "The farm refuses this worker, which is of another version. "
                "Install the same npuforge, numpy and onnx as on the scheduler."
            )
        if not self._settings.devices:
            return f"{socket.gethostname()}-{secrets.token_hex(3)}"
        taken = {worker["name"] for worker in workers.values()}
        if self._settings.server_id is None and (
            self._server_id is None or f"server-{self._server_id}" in taken
        ):
            self._server_id = next(n for n in count() if f"server-{n}" not in taken)
        if (name := f"server-{self._server_id}") in taken:
            raise ValueError(f"another worker has --server-id {self._server_id}")
        return name

    def _make_worker(self, address: str, security: Security, name: str) -> Worker:
        settings = self._settings
        worker = Worker(
            address,
            name=name,
            host=settings.host,
            protocol=protocol_for(settings.tls_dir),
            security=security,
            # Orders are coroutines that wait for a child, so they need no threads, only room.
            nthreads=2 * (settings.workers + settings.devices),
            memory_limit=0,
            dashboard=False,
            dashboard_address=NO_DASHBOARD,
            local_directory=str(settings.data_dir.absolute()),
            death_timeout=10,
            extensions={},
            metrics={EXTENSION: self.report},
        )
        worker.extensions[EXTENSION] = self
        return worker


async def fulfil(call_id: str, process_id: str, order: bytes, time_limit_s: float) -> Any:
    """The one Dask task. Beside its outcome goes a fresh report, which heartbeats would lag."""
    member: Member = get_worker().extensions[EXTENSION]
    stages: list[str] = []
    outcome = await member.fulfil(call_id, process_id, order, time_limit_s, stages)
    return outcome, stages, member.report()


async def cancel(call_id: str, dask_worker: Worker) -> dict[str, Any]:
    member: Member = dask_worker.extensions[EXTENSION]
    await member.cancel(call_id)
    return member.report()


def run_member(settings: WorkerSettings, announce: Callable[[str], None]) -> None:
    start_logging(settings.log_level)
    configure_dask()
    find_scheduler(settings, settings.host)
    if not settings.workers + settings.devices:
        raise CannotStart("A worker must offer --workers, --devices or both.")
    files = BlobFiles(settings)
    files.remove_drafts(older_than_s=DRAFT_LIFETIME_S)
    files.check_at_start()
    asyncio.run(Member(settings).run(announce))
