"""What commands print. Names from users' graphs stay text: no control codes and no markup."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from npuforge.errors import Refused, Unreachable

WANTS_JSON = "npuforge.json"
_LONG_UPLOAD_BYTES = 8 << 20


def plain(value: object) -> str:
    text = "" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    click.echo(plain(line))


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get(WANTS_JSON))


def print_json(document: Any) -> None:
    click.echo(json.dumps(document))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers are set to the right. Lines are never cut, so they can be searched."""
    from rich.cells import cell_len

    table: list[Sequence[object]] = [headings, *rows]
    texts = [[f"{c:,}" if isinstance(c, int) else plain(c) for c in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    is_numeric = [isinstance(cell, int | float) for cell in table[-1]]
    for index, row in enumerate(texts):
        cells = []
        for text, width, to_right in zip(row, widths, is_numeric, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if to_right else text + padding)
        click.secho("  ".join(cells).rstrip(), bold=index == 0 or None)


def print_records(name: str, records: list[dict[str, Any]], columns: Sequence[str]) -> None:
    """A list from the service, as JSON or as a table of some of its fields."""
    if wants_json():
        print_json({name: records})
    else:
        # As text, so that a pid can be pasted: a table groups the digits of numbers.
        print_table(columns, ([plain(record[column]) for column in columns] for record in records))


def in_bytes(size: float) -> str:
    for unit in "B", "KiB", "MiB":
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:,.2f} GiB"


def in_time(microseconds: float) -> str:
    return f"{microseconds:.1f} us" if microseconds < 1000 else f"{microseconds / 1000:,.2f} ms"


def fail(error: Exception) -> NoReturn:
    if isinstance(error, Refused):
        problem, lines = error.problem, error.lines()
    else:
        title = str(error)
        if isinstance(error, OSError) and error.filename:
            title = f"{error.filename}: {error.strerror}"
        status = 503 if isinstance(error, Unreachable) else 400
        problem, lines = {"title": title, "status": status, "errors": []}, [title]
    if wants_json():
        print_json(problem)
    else:
        click.echo("\n".join(map(plain, lines)), err=True)
    sys.exit(3 if isinstance(error, Unreachable) else 1)


@contextmanager
def progress() -> Iterator[dict[str, Any]]:
    """The `on_upload` and `on_stage` of a client that draw on a terminal. Elsewhere, none."""
    if not sys.stderr.isatty() or wants_json():
        yield {}
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    uploading, compiling = (bar.add_task("", total=None, visible=False) for _ in range(2))

    def on_upload(name: str, sent: int, size: int) -> None:
        if size >= _LONG_UPLOAD_BYTES:
            text = f"uploading {plain(name)} ({in_bytes(size)})"
            bar.update(uploading, description=text, completed=sent, total=size, visible=True)

    def on_stage(stage: str) -> None:
        bar.update(compiling, description=plain(stage), visible=True, refresh=True)

    with bar:
        yield {"on_upload": on_upload, "on_stage": on_stage}
