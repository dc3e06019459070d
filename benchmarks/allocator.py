"""The allocator on the problems of google/minimalloc: the arena's height over the lower bound.

python -m benchmarks.allocator FOLDER

The folder holds CSV files with the columns lower, upper and size.
"""

import argparse
import csv
import statistics
import time
from pathlib import Path

from benchmarks.harness import print_head, print_row
from engines.planning.allocator import Block, allocate, height, lower_bound


def read_blocks(path: Path) -> list[Block]:
    """Lifetimes are half-open there, and closed here."""
    with path.open() as file:
        rows = [[int(r[key]) for key in ("lower", "upper", "size")] for r in csv.DictReader(file)]
    moments = {t: index for index, t in enumerate(sorted({t for row in rows for t in row[:2]}))}
    return [
        Block(size, moments[lower], 0, (-1,), {0: moments[upper] - 1})
        for lower, upper, size in sorted(rows)
    ]


def check_apart(blocks: list[Block], offsets: list[int]) -> None:
    for index, (block, offset) in enumerate(zip(blocks, offsets, strict=True)):
        for earlier, other in zip(blocks[:index], offsets, strict=False):
            apart = offset + block.size <= other or other + earlier.size <= offset
            assert apart or earlier.ends[0] < block.start, "two live blocks overlap"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print_head("problem", "blocks", "height over bound", "seconds")
    ratios = []
    for path in sorted(folder.glob("*.csv")):
        blocks = read_blocks(path)
        started = time.process_time()
        bound = lower_bound(blocks)
        offsets = allocate(blocks, bound)
        taken = time.process_time() - started
        check_apart(blocks, offsets)
        ratios.append(height(blocks, offsets) / bound)
        print_row(path.stem, len(blocks), f"{ratios[-1]:.3f}", taken)
    print_row("geometric mean", "", f"{statistics.geometric_mean(ratios):.3f}", "")


if __name__ == "__main__":
    main()
