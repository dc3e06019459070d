"""Copies between types and layouts, where numpy's own are slow."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from engines.ir.blocks import blocks
from engines.ir.dtypes import Array
from engines.ir.halves import BLOCK_ELEMENTS, narrow_block, widen_block

_WORTHWHILE = 1 << 13
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_CONVERTERS = {(_HALF, _SINGLE): widen_block, (_SINGLE, _HALF): narrow_block}
_CACHE_LINE_BYTES = 64
_TILE_WIDTH = 64


def copy_as(destination: Array, source: Array) -> None:
    """Like `np.copyto`, with any cast."""
    if source.size < _WORTHWHILE or source.shape != destination.shape:
        np.copyto(destination, source, casting="unsafe")
    elif convert := _CONVERTERS.get((source.dtype, destination.dtype)):
        copy_by_block(destination, source, convert)
    elif _is_transposed(source):
        for tile in _tiles(source):
            np.copyto(destination[tile], source[tile], casting="unsafe")
    else:
        np.copyto(destination, source, casting="unsafe")


def copy_by_block(
    destination: Array, source: Array, convert: Callable[[Array, Array], None]
) -> None:
    """`convert` fills a part of the destination from a compact block, which stays in the cache."""
    destination, source = np.atleast_1d(destination, source)
    for tile in _tiles(source):
        block = source[tile]
        if not (block.flags.c_contiguous and block.flags.aligned):
            block = block.copy()
        convert(destination[tile], block)


def converted(source: Array, dtype: np.dtype[Any]) -> Array:
    """Like `astype`, with no copy where the type is the same."""
    if source.size < _WORTHWHILE or (source.dtype, dtype) not in _CONVERTERS:
        return source.astype(dtype, copy=False)
    result = np.empty(source.shape, dtype)
    copy_as(result, source)
    return result


def _is_transposed(array: Array) -> bool:
    """Whether each element of a long row lies in a cache line of its own."""
    is_long = array.ndim > 1 and array.shape[-1] > _TILE_WIDTH
    return is_long and array.strides[-1] > _CACHE_LINE_BYTES


def _tiles(source: Array) -> Iterable[tuple[slice, ...]]:
    if not _is_transposed(source):
        return blocks(source.shape, BLOCK_ELEMENTS)
    # The lines that one short row touches are still in the cache for the next. Fewer stay there
    # where their distance is a large power of two.
    width = _TILE_WIDTH if source.strides[-1] % 2048 else _TILE_WIDTH // 4
    return (
        (*rows, *columns)
        for columns in blocks(source.shape[-1:], width)
        for rows in blocks(source.shape[:-1], BLOCK_ELEMENTS // width)
    )
