"""What the farm needs of the machines under it, be they this one or a Dask cluster."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from service.work.child import Kind
from service.work.workshop import Order, Reply

OnStage = Callable[[str], None]
ProcessState = Literal["starting", "ready", "dead", "refused"]


@dataclass(frozen=True, slots=True)
class Process:
    """A compile slot or a device. The id stays when its process is replaced."""

    id: str
    kind: Kind
    machine: str
    state: ProcessState
    pid: int | None


class ProcessDied(Exception):
    """The process died at work, perhaps of that work."""


class Interrupted(Exception):
    """The order was lost through no fault of its own."""


class Executor(Protocol):
    @property
    def processes(self) -> Mapping[str, Process]: ...

    async def start(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called whenever `processes` has changed."""

    async def call(
        self, process_id: str, order: bytes, time_limit_s: float, on_stage: OnStage
    ) -> bytes:
        """Have an idle process fulfil an order. Cancelling the call kills the process.

        Raises ProcessDied, Interrupted or TimeoutError.
        """

    async def close(self) -> None: ...


def ignore_stage(name: str) -> None:
    pass


async def send_order(
    executor: Executor,
    process_id: str,
    order: Order,
    time_limit_s: float,
    on_stage: OnStage = ignore_stage,
) -> Reply:
    pickled = await executor.call(process_id, pickle.dumps(order, 5), time_limit_s, on_stage)
    reply: Reply = pickle.loads(pickled)
    return reply
