"""Runs a plug-in from its stored sources, apart from every other version of the same files."""

import builtins
import secrets
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

from engines.catalog.declarations import Declared, collecting
from engines.catalog.folder import is_plugin_file, module_of
from engines.ops.python import PLUGIN_PATH


def run_plugin(module: str, sources: Mapping[str, str]) -> Declared:
    """What the plug-in declares. Raises whatever its code raises."""
    modules = _Modules(module, sources)
    with collecting(modules.declared):
        modules.load(module)
    return modules.declared


class _Modules:
    """Imports among the plug-in's own files never reach `sys.modules`, and so never go stale."""

    def __init__(self, entry: str, sources: Mapping[str, str]) -> None:
        self.declared: Declared = {}
        self._entry = entry
        self._sources = sources
        self._paths = {module_of(path): path for path in sources}
        self._packages = {
            name.rsplit(".", up)[0] for name in self._paths for up in range(name.count(".") + 1)
        }
        self._loaded = {"": ModuleType("plugins")}
        self._prefix = f"npuforge_plugin_{secrets.token_hex(4)}"
        self._builtins = vars(builtins) | {"__import__": self._import}

    def load(self, name: str) -> ModuleType:
        if name in self._loaded:
            return self._loaded[name]
        if name not in self._packages:
            return import_module(name)  # A compiled part of an installed package.
        parent_name, _, leaf = name.rpartition(".")
        parent = self.load(parent_name)
        if name not in self._loaded:
            module = self._loaded[name] = ModuleType(f"{self._prefix}.{name}")
            if path := self._paths.get(name):
                self._execute(name, module, path)
            setattr(parent, leaf, module)
        return self._loaded[name]

    def _execute(self, name: str, module: ModuleType, path: str) -> None:
        package = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
        vars(module).update(
            __builtins__=self._builtins, __file__=PLUGIN_PATH + path, __package__=package
        )
        # A sibling that is a plug-in itself owns what it declares.
        owns = name != self._entry and is_plugin_file(path)
        sys.modules[module.__name__] = module  # dataclasses look a class's module up there
        try:
            code = compile(self._sources[path], PLUGIN_PATH + path, "exec", dont_inherit=True)
            if owns:
                with collecting({}):
                    exec(code, vars(module))
            else:
                exec(code, vars(module))
        except BaseException:
            del self._loaded[name]
            raise
        finally:
            del sys.modules[module.__name__]

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            package = f"top.{(globals or {}).get('__package__', '')}".rstrip(".")
            name = resolve_name("." * level + name, package).partition(".")[2]
        top = name.partition(".")[0]
        # A plug-in called random.py that imports random means the standard library's.
        if not level and (top not in self._packages or top in sys.stdlib_module_names):
            return builtins.__import__(name, None, None, fromlist or ())
        module = self.load(name)
        for member in fromlist or ():
            inner = f"{name}.{member}".lstrip(".")
            if member != "*" and not hasattr(module, member):
                try:
                    setattr(module, member, self.load(inner))
                except ModuleNotFoundError as error:
                    if inner in self._packages:
                        raise
                    raise ImportError(f"cannot import name '{member}' from '{name}'") from error
        return module if fromlist else self.load(top)
