"""Cuts a matrix product into tiles that fit a core's buffers, and deals them out to the cores."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from engines.ir.dtypes import ITEM_BYTES
from schemas.targets import Target

FRACTAL = 16
"""The cube works on blocks of this many rows and columns, and pads what is smaller."""
BLOCK_BYTES = 32
"""A block's depth."""
_SUM_BYTES = 4
_SIDES = (1, 2, 4, 8, 16, 32)
"""Sides of a tile that are tried, in blocks."""


class Product(NamedTuple):
    repeats: int
    m: int
    k: int
    n: int
    row_bytes: int
    """What is loaded for a row of the left matrix: less than the row, where windows overlap."""


class Cube(NamedTuple):
    """All that a tiling depends on, for one type. Sizes are in bytes."""

    cores: int
    macs: float
    item: int
    l0a: int
    l0b: int
    l0c: int
    l1: int
    unified_buffer: int
    load_rate: float

    @classmethod
    def of(cls, target: Target, dtype: str) -> "Cube":
        return cls(
            target.cube_cores,
            target.cube_macs[dtype] * target.cube_efficiency,
            ITEM_BYTES[dtype],
            target.l0a_kib << 10,
            target.l0b_kib << 10,
            target.l0c_kib << 10,
            target.l1_kib << 10,
            target.unified_buffer_kib << 10,
            target.l2_bytes_per_cycle,
        )


class Tiling(NamedTuple):
    tile: tuple[int, int, int]
    """Rows, depth and columns."""
    cores: int
    cycles: float
    """Of the busiest core."""
    passes: tuple[float, float]
    """How often the left and the right matrix are loaded."""
    reloaded_bytes: float
    """What is loaded beyond one pass over each."""


def parts_of(size: int, part: int) -> int:
    return -(-size // part)


def round_up(size: int, multiple: int) -> int:
    return parts_of(size, multiple) * multiple


@lru_cache(maxsize=4096)
def choose_tiling(product: Product, cube: Cube) -> Tiling:
    """The one with the fewest cycles on the cube and on loads. No side may be empty."""
    loaded = product.repeats * (product.m * product.row_bytes + product.k * product.n * cube.item)
    return min(
        (
            tiling
            for rows in _sides(product.m, cube.cores)
            for columns in _sides(product.n, cube.cores)
            for tiling in _tilings(product, cube, rows, columns)
        ),
        key=lambda t: t.cycles + (loaded + t.reloaded_bytes) / (t.cores * cube.load_rate),
    )


def _sides(size: int, cores: int) -> list[int]:
    """Each is shrunk until the tiles are as even as can be."""
    blocks = parts_of(size, FRACTAL)
    counts = {parts_of(blocks, side) for side in _SIDES} | {cores}
    return sorted({parts_of(blocks, count) * FRACTAL for count in counts}, reverse=True)


def _tilings(product: Product, cube: Cube, rows: int, columns: int) -> Iterator[Tiling]:
    """Operands and results are double-buffered, so each may fill half of its buffer."""
    repeats, m, k, n, row_bytes = product
    step = max(BLOCK_BYTES // cube.item, 1)
    room = min(cube.l0a // rows, cube.l0b // columns, cube.l1 // (rows + columns)) // 2
    depth = min(room // cube.item // step * step, round_up(k, step))
    fits = (
        depth > 0
        and rows * columns * _SUM_BYTES <= cube.l0c
        and rows * columns * max(cube.item, 2) <= cube.unified_buffer // 2
    )
    if not fits and rows * columns > FRACTAL * FRACTAL:
        return
    down, across = parts_of(m, rows), parts_of(n, columns)
    cores = min(repeats * down * across, cube.cores)
    waves = parts_of(repeats * down * across, cores)
    cycles = waves * rows * columns * round_up(k, step) / cube.macs

    # What stays in L1 is loaded once by each core that needs it.
    sharing = cores / repeats
    choices: list[tuple[float, float]] = [(across, down)]
    if k * columns * cube.item <= cube.l1 // 2:
        choices.append((across, max(sharing / across, 1)))
    if rows * row_bytes <= cube.l1 // 2:
        choices.append((max(sharing / down, 1), down))
    if k * n * cube.item <= cube.l1 // 2:
        choices.append((max(sharing / down, 1), min(max(sharing, 1), down)))
    for left, right in choices:
        reloaded = repeats * ((left - 1) * m * row_bytes + (right - 1) * k * n * cube.item)
        yield Tiling((rows, max(depth, step), columns), cores, cycles, (left, right), reloaded)


def vector_tile(elements: int, bytes_each: int, target: Target) -> tuple[int, int]:
    """The elements in a tile, and the cores. `bytes_each` is what one takes in all operands."""
    units = target.vector_cores or target.cube_cores
    # A core is worth starting for a few dozen instructions' worth of data.
    cores = min(max(elements * bytes_each // (32 * target.vector_bytes), 1), units)
    fitting = max((target.unified_buffer_kib << 10) // (2 * bytes_each), 1)
    each = max(parts_of(elements, cores), 1)
    return parts_of(each, parts_of(each, fitting)), cores
