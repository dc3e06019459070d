"""Finds plug-ins and reads their sources. None of their code runs here."""

import ast
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import invalidate_caches
from importlib.metadata import entry_points
from importlib.util import decode_source, find_spec
from pathlib import Path
from typing import NamedTuple

from schemas.ops import PluginError

ENTRY_POINTS = "npuforge.plugins"
_NEVER_SIBLINGS = sys.stdlib_module_names | {"numpy", "npuforge"}
_CLOCK_TICK_NS = 2 * 10**9
"""A file that is this young may be written again with no change to its times."""


class Plugin(NamedTuple):
    """A plug-in file with the sibling modules that it imports."""

    file: str
    module: str
    sources: tuple[tuple[str, str], ...]
    written: int
    """When the newest of them was changed."""


@dataclass
class Findings:
    plugins: list[Plugin] = field(default_factory=list)
    errors: list[PluginError] = field(default_factory=list)
    folder_is_unreadable: bool = False


class _Source(NamedTuple):
    stamp: tuple[int, int, int] | None
    written: int
    text: str
    imports: list[str]


def is_plugin_file(path: str) -> bool:
    """Other files, such as `_shared.py` and those in subfolders, can only be imported."""
    return path.endswith(".py") and "/" not in path and not path.startswith((".", "_", "#", "~"))


def is_installed(file: str) -> bool:
    return not is_plugin_file(file)


def module_of(path: str) -> str:
    stem = path.removesuffix(".py").removesuffix("/__init__")
    return stem.replace(".", "_").replace("/", ".")


class PluginFinder:
    """It remembers what it has read, so that a look at unchanged files costs a `stat` each."""

    def __init__(self, folder: Path | None, *, installed: bool = True) -> None:
        self._folder = folder and folder.absolute()
        self._installed = installed
        self._known: dict[str, _Source] = {}
        self._seen: dict[str, _Source] = {}
        self._listings: dict[str, set[str]] = {}
        self._entry_points: tuple[list[int], list[tuple[str, str]]] = [], []

    def find(self, only: str | None = None) -> Findings:
        """`only` names one file of the folder."""
        found = Findings()
        self._known, self._seen, self._listings = self._seen, {}, {}
        if self._folder:
            root = str(self._folder)
            try:
                names = self._listings[root] = set(os.listdir(root))
            except OSError as error:
                message = f"The plug-in folder cannot be read: {error.strerror}."
                found.errors.append(PluginError(file=root, message=message))
                found.folder_is_unreadable = True
            else:
                for name in [only] if only else sorted(filter(is_plugin_file, names)):
                    self._add(found, name, root, name, None)
        for file, module in self._installed_plugins() if self._installed else ():
            top = module.partition(".")[0]
            root = _root_of(top)
            if paths := list(self._paths_of(root, module)) if root else []:
                self._add(found, file, root, paths[-1], top)
            else:
                message = f"There is no Python source for the module {module}."
                found.errors.append(PluginError(file=file, message=message))
        return found

    def _add(self, found: Findings, file: str, root: str, entry: str, within: str | None) -> None:
        """`within` is the one package whose modules count as siblings."""
        sources: dict[str, _Source] = {}
        pending = [entry, *(self._paths_of(root, module_of(entry)) if within else ())]
        while pending:
            if (path := pending.pop()) in sources:
                continue
            try:
                sources[path] = self._read(root, path)
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
                found.errors.append(_unreadable(file, path, path == entry, error))
                return
            for name in sources[path].imports:
                if within in (None, name.partition(".")[0]):
                    pending += self._paths_of(root, name)
        texts = tuple((path, sources[path].text) for path in sorted(sources))
        written = max(source.written for source in sources.values())
        found.plugins.append(Plugin(file, module_of(entry), texts, written))

    def _paths_of(self, root: str, module: str) -> Iterator[str]:
        """The files that an import of this module runs, as far as they lie under `root`."""
        folder = ""
        for part in module.split("."):
            names = self._listing(f"{root}/{folder}".rstrip("/"))
            inner = self._listing(f"{root}/{folder}{part}") if part in names else set()
            if "__init__.py" in inner:
                yield f"{folder}{part}/__init__.py"
            elif f"{part}.py" in names:
                yield f"{folder}{part}.py"
                return
            elif not inner:
                return
            folder += f"{part}/"

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set()
            with suppress(OSError):
                self._listings[folder] = set(os.listdir(folder))
        return self._listings[folder]

    def _read(self, root: str, path: str) -> _Source:
        """A file is read once in a look, so all that import it get the same text."""
        whole = f"{root}/{path}"
        if source := self._seen.get(whole):
            return source
        status, source = os.stat(whole), self._known.get(whole)
        stamp = status.st_ino, status.st_size, status.st_ctime_ns
        if source is None or source.stamp != stamp:
            if not os.path.isfile(whole):
                raise ValueError("it is not a regular file")
            is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
            with open(whole, "rb") as opened:
                text = decode_source(opened.read())
            imports = source.imports if source and source.text == text else _imports(text, path)
            source = _Source(stamp if is_settled else None, status.st_ctime_ns, text, imports)
        self._seen[whole] = source
        return source

    def _installed_plugins(self) -> list[tuple[str, str]]:
        """Reading every package's metadata is slow, and an install changes its folder's time."""
        stamps = [os.stat(path).st_mtime_ns for path in sys.path if os.path.isdir(path)]
        if stamps != self._entry_points[0]:
            invalidate_caches()
            modules = sorted({point.module for point in entry_points(group=ENTRY_POINTS)})
            self._entry_points = stamps, [(f"{module} (installed)", module) for module in modules]
        return self._entry_points[1]


def _root_of(top: str) -> str:
    """The folder that holds an installed top-level module or package."""
    spec = find_spec(top)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return os.path.dirname(next(iter(places or []), None) or "")


def _imports(text: str, path: str) -> list[str]:
    """Every module that the code may import, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(text, path)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names if _may_be_sibling(alias.name)]
        elif isinstance(node, ast.ImportFrom) and (node.level or _may_be_sibling(node.module)):
            base = path.split("/")[: -node.level] if node.level else []
            base += [node.module] if node.module else []
            names += [".".join([*base, alias.name]) for alias in node.names]
    return names


def _may_be_sibling(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _NEVER_SIBLINGS


def _unreadable(file: str, path: str, is_entry: bool, error: Exception) -> PluginError:
    line = None
    if isinstance(error, SyntaxError):
        line, cause = error.lineno, f"SyntaxError: {error.msg}"
        if line is None:
            cause += ". Save it as UTF-8"
    elif isinstance(error, UnicodeError):
        cause = "it is not UTF-8 text. Save it as UTF-8"
    else:
        cause = f"it cannot be read: {getattr(error, 'strerror', None) or error}"
    place = f"{path}, line {line}" if line else path
    return PluginError(file=file, line=line if is_entry else None, message=f"{place}: {cause}.")
