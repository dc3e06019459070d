"""The process from which all children are forked, with the compiler already imported."""

import fcntl
import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from multiprocessing import forkserver, util
from pathlib import Path

from service.descriptors import allow_many_open_files

_MARK = "npuforge"


def start_fork_server() -> None:
    """Begin the slow imports that all children share. This returns at once."""
    allow_many_open_files()
    os.environ |= {
        "OPENBLAS_NUM_THREADS": "1",
        # The fork server must find the packages that we found, and none in the working folder.
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PYTHONSAFEPATH": "1",
    }
    # On huge pages, a new buffer for a large tensor costs a third as much.
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    forkserver.set_forkserver_preload(["service.work.preload"])
    forkserver.ensure_running()
    _tidy_socket_folders()


@cache
def _tidy_socket_folders() -> None:
    """Lock our socket's temporary folder for life, and remove those of killed servers.

    The data folder would not do: a socket's path has 108 bytes at most, and some mounts take none.
    """
    ours = Path(util.get_temp_dir())
    with suppress(OSError):
        _lock(os.open(ours, os.O_RDONLY))
        (ours / _MARK).touch()
    for folder in ours.parent.glob("pymp-*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                if (folder / _MARK).exists():
                    _lock(descriptor)
                    shutil.rmtree(folder)
            finally:
                os.close(descriptor)


def _lock(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
