"""The large blocks that hold a device's weights and its arena."""

import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from engines.ir.dtypes import Array
from engines.model.program import ALIGNMENT

_BYTES_FOR_A_THREAD = 16 << 20
_MOST_THREADS = 4


def aligned_bytes(size: int) -> Array:
    """Zeros. numpy aligns to 16 bytes only, so that each wide load would span two cache lines."""
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


def fault_in(zeros: Array) -> None:
    """Touch the pages on several cores. In a virtual machine that can be most of a model's load."""
    threads = min(len(zeros) // _BYTES_FOR_A_THREAD, os.cpu_count() or 1, _MOST_THREADS)
    if threads > 1:
        # A process at its limits can start no thread, and does without.
        with suppress(RuntimeError), ThreadPoolExecutor(threads) as pool:
            for pages in np.array_split(zeros[:: mmap.PAGESIZE], threads):
                pool.submit(np.copyto, pages, 0)
