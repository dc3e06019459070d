"""The life of a compile worker or a device: take an order, do it, reply."""

import gc
import os
import pickle
import resource
import signal
import socket
import struct
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from multiprocessing import RawArray, parent_process
from typing import Literal

from threadpoolctl import threadpool_limits

from schemas.problems import Refusal
from service.errors import OverLimit
from service.farm.messages import Message, pack, size_of
from service.heap import collect_rarely
from service.settings import MachineSettings
from service.work.workshop import NotLoaded, Order, Reply, Residence, Workshop

Kind = Literal["worker", "device"]
HEADER = struct.Struct("<BQ")
"""Starts every frame on the socket: its kind and its length."""
_SIGN_BYTES = 256


class Frame(IntEnum):
    READY = 0
    ORDER = 1
    STAGE = 2
    REPLY = 3


class Crash(Exception):
    """A failure of ours in another process. It holds the traceback as text."""


class Sign:
    """Names the custom op that a child is in. It is shared memory, so it outlasts a crash."""

    def __init__(self) -> None:
        self._text = RawArray("c", _SIGN_BYTES)

    def read(self) -> str:
        return str(self._text.value, errors="replace")

    def write(self, name: str) -> None:
        self._text.value = name.encode()[:_SIGN_BYTES]

    @contextmanager
    def showing(self, name: str) -> Iterator[None]:
        before = self.read()
        self.write(name)
        try:
            yield
        finally:
            self.write(before)


def serve(channel: socket.socket, sign: Sign, kind: Kind, settings: MachineSettings) -> None:
    # Ctrl-C reaches the whole process group, and the parent wants to finish the work in flight.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    channel.set_inheritable(False)
    channel.setblocking(True)
    if kind == "device" and settings.device_threads > 1:
        threadpool_limits(settings.device_threads)
    if kind == "worker":
        collect_rarely()
    residence = Residence(settings, sign.showing)
    flag = "compile_memory" if kind == "worker" else "device_memory"
    memory = limit_memory(getattr(settings, flag))
    too_large = OverLimit.of(
        "memory_limit", f"The work needs more than {memory:,} bytes (--{flag.replace('_', '-')})."
    )

    with (
        suppress(ConnectionError),  # The server has gone.
        channel.makefile("rb") as incoming,
        channel.makefile("wb") as outgoing,
    ):

        def send(kind: Frame, content: Message) -> None:
            outgoing.writelines([HEADER.pack(kind, size_of(content)), *content])
            outgoing.flush()

        def tell(stage: str) -> None:
            send(Frame.STAGE, [stage.encode()])

        send(Frame.READY, [])
        while incoming.read(HEADER.size):
            # Straight from the socket, so that a large body is not held twice.
            send(Frame.REPLY, _fulfil(pickle.load(incoming), residence, tell, too_large))
            if kind == "worker":
                gc.collect(1)  # What the order left behind, now that nobody waits.


def _fulfil(
    order: Order, residence: Residence, tell: Callable[[str], None], too_large: Refusal
) -> Message:
    error: Exception
    try:
        workshop = Workshop(residence, order, tell)
        value = order.work(workshop)
        return pack(Reply(value, None, workshop.stages_s(), list(residence.models)))
    except (Refusal, NotLoaded) as refusal:
        error = refusal
    except MemoryError:
        error = too_large
    except Exception:
        error = Crash(traceback.format_exc())
    return pack(Reply(error=error, loaded=list(residence.models)))


def limit_memory(size: int) -> int:
    # RLIMIT_AS would count mapped weights too.
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling != resource.RLIM_INFINITY:
        size = min(size, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (size, ceiling))
    return size


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
