"""The executor of a farm: each order is a Dask task on the machine that has its process."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from distributed import Client

from service.farm import member
from service.farm.dask_setup import EXTENSION, STAGE_TOPIC, configure_dask, find_scheduler
from service.farm.executor import Interrupted, OnStage, Process, ProcessDied
from service.farm.messages import Message, joined
from service.logs import log
from service.settings import Settings
from service.version import farm_version

_LOOK_EVERY_S = 0.2
_PATIENCE_S = 10
_RETRY_PAUSE_S = 0.1


@dataclass(slots=True)
class _Call:
    address: str
    on_stage: OnStage
    outcome: asyncio.Future[Any]
    stages_told: int = 0

    def tell(self, stages: Sequence[str]) -> None:
        """Each message has all the stages so far, and may overtake another."""
        for stage in stages[self.stages_told :]:
            self.stages_told += 1
            self.on_stage(stage)


class Cluster:
    """Dask knows who is there: each worker's processes ride on its heartbeats to the scheduler."""

    def __init__(self, settings: Settings) -> None:
        self.processes: dict[str, Process] = {}
        self._address, self._security = find_scheduler(settings)
        self._version = farm_version()
        self._on_change: Callable[[], None] = lambda: None
        self._client: Any = None
        self._members: dict[str, tuple[str, dict[str, Any]]] = {}
        """Each worker's name and latest report, by its address."""
        self._homes: dict[str, tuple[str, str]] = {}
        """Each process's worker, and its id there."""
        self._withdrawn: set[str] = set()
        """Processes that are being told to stop what they do."""
        self._calls: dict[str, _Call] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        configure_dask()

    async def start(self, on_change: Callable[[], None]) -> None:
        """Jobs are accepted, and wait, while there is no scheduler."""
        self._on_change = on_change
        self._spawn(self._stay_connected())

    async def call(
        self, process_id: str, order: Message, time_limit_s: float, on_stage: OnStage
    ) -> Message:
        whole = await joined(order)
        client = self._client
        if client is None or process_id not in self._homes:
            raise Interrupted
        address, local_id = self._homes[process_id]
        call_id = secrets.token_hex(8)
        self._calls[call_id] = call = _Call(address, on_stage, asyncio.Future())
        arguments = call_id, local_id, whole, time_limit_s
        task = self._spawn(self._submit(client, call, arguments))
        try:
            outcome = await call.outcome
        except asyncio.CancelledError:
            self._withdrawn.add(process_id)
            self._publish()
            self._spawn(self._cancel(client, call_id, address, process_id))
            raise
        finally:
            task.cancel()
            del self._calls[call_id]
        if isinstance(outcome, Exception):
            raise outcome
        return list(outcome)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _submit(self, client: Any, call: _Call, arguments: tuple[Any, ...]) -> None:
        try:
            key = f"order-{arguments[0]}"
            future = client.submit(member.fulfil, *arguments, key=key, workers=[call.address])
            try:
                outcome, stages, report = await future
            finally:
                future.release()
        except Exception as error:
            log("an order was lost", logging.WARNING, cause=repr(error))
            await asyncio.sleep(_RETRY_PAUSE_S)
            outcome = Interrupted()
        else:
            call.tell(stages)
            self._note_report(call.address, report)
        _settle(call, outcome)

    async def _cancel(self, client: Any, call_id: str, address: str, process_id: str) -> None:
        """Cancelling Dask's future would leave the work running."""
        with suppress(Exception):
            cancelling = client.run(member.cancel, call_id, workers=[address])
            self._note_report(address, (await asyncio.wait_for(cancelling, _PATIENCE_S))[address])
        self._withdrawn.discard(process_id)
        self._publish()

    async def _stay_connected(self) -> None:
        while True:
            client = Client(
                self._address, security=self._security, asynchronous=True, set_as_default=False
            )
            try:
                await client
                await self._follow(client)
            except Exception as error:
                log("the scheduler does not answer", logging.WARNING, cause=repr(error))
            finally:
                self._client = None
                for call in self._calls.values():
                    _settle(call, Interrupted())
                self._take_note({})
                with suppress(Exception):
                    await asyncio.wait_for(client.close(), 2)
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _follow(self, client: Any) -> None:
        """Returns once this connection is lost. Dask would reconnect, but without our tasks."""
        client.subscribe_topic(STAGE_TOPIC, self._pass_on_stage)
        connection, self._client = client.scheduler_comm, client
        while client.status == "running" and client.scheduler_comm is connection:
            identity = await asyncio.wait_for(client.scheduler.identity(n_workers=-1), _PATIENCE_S)
            self._take_note(
                {
                    address: (worker["name"], worker["metrics"][EXTENSION])
                    for address, worker in identity["workers"].items()
                    if EXTENSION in worker["metrics"]
                }
            )
            await asyncio.sleep(_LOOK_EVERY_S)

    def _note_report(self, address: str, report: dict[str, Any]) -> None:
        if address in self._members:
            name, _ = self._members[address]
            self._take_note(self._members | {address: (name, report)})

    def _take_note(self, members: dict[str, tuple[str, dict[str, Any]]]) -> None:
        for address, (_, report) in members.items():
            known = self._members.get(address)
            if known and known[1]["revision"] >= report["revision"]:
                members[address] = known
        if members != self._members:
            self._members = members
            self._publish()

    def _publish(self) -> None:
        self.processes, self._homes = {}, {}
        for address, (name, report) in self._members.items():
            for fields in report["processes"]:
                process = Process(*fields)
                id = f"{name}/{process.id}"
                if process.kind == "device":
                    id = f"0:{report['server_id']}:{process.id.rpartition(':')[2]}"
                state = "starting" if id in self._withdrawn else process.state
                if report["version"] != self._version:
                    state = "refused"
                self.processes[id] = replace(process, id=id, state=state)
                self._homes[id] = address, process.id
        for call in self._calls.values():
            if call.address not in self._members:
                _settle(call, ProcessDied("its machine left the farm"))
        self._on_change()

    def _pass_on_stage(self, event: tuple[float, dict[str, Any]]) -> None:
        _, message = event
        if call := self._calls.get(message["call"]):
            call.tell(message["stages"])

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _settle(call: _Call, outcome: Message | Exception) -> None:
    if not call.outcome.done():
        call.outcome.set_result(outcome)
