"""Imports plug-ins and describes what they declare. This runs in a process that may be lost."""

import inspect
from collections.abc import Iterator, Sequence

from engines.backends.engine import Engine
from engines.catalog.builders import guarded, registry_of
from engines.catalog.definitions import Definition, Package
from engines.catalog.folder import Plugin
from engines.catalog.modules import run_plugin
from engines.catalog.offers import error_at
from engines.catalog.prototypes import to_spec
from engines.catalog.snapshot import Catalog
from engines.inspection.listing import function_name, summary_of
from engines.ops.python import CustomOp, plugin_frames
from schemas.ops import PluginError


def describe(plugins: Sequence[Plugin]) -> Iterator[Package | PluginError]:
    builtins = Catalog()
    for plugin in plugins:
        sources = dict(plugin.sources)
        try:
            definitions = {
                name: _define_op(name, declared, builtins)
                if isinstance(declared, CustomOp)
                else _define_engine(declared, builtins)
                for name, declared in run_plugin(plugin.module, sources).items()
            }
            package = Package(
                definitions=definitions, file=plugin.file, module=plugin.module, sources=sources
            )
            package.model_dump_json()  # What cannot be written would spoil every listing.
        except BaseException as error:
            yield error_at(plugin, plugin_frames(error), f"{type(error).__name__}: {error}")
        else:
            yield package


def replacement_mistake(name: str, declared: bool, builtins: Catalog) -> str | None:
    if name == "Constant":
        return "Constant cannot be replaced."
    if builtins.is_builtin(name) and not declared:
        return f"{name} is a built-in op. Rename yours, or set replaces_builtin to replace it."
    return None


def _define_op(name: str, declared: CustomOp, builtins: Catalog) -> Definition:
    if mistake := replacement_mistake(name, declared.replaces_builtin, builtins):
        raise ValueError(mistake)
    return Definition(
        kind="python",
        doc=summary_of(inspect.getdoc(declared.kernel.function)),
        prototype=to_spec(declared.prototype),
        replaces_builtin=builtins.is_builtin(name),
        function=function_name(declared.kernel.function),
        constraints=[rule.what for rule in declared.constraints],
    )


def _define_engine(engine: Engine, builtins: Catalog) -> Definition:
    assert engine.builder
    if engine.name in builtins.engines:
        raise ValueError(f"{engine.name} is a built-in engine. Rename yours")
    with registry_of(builtins.engines.values()).scoped(engine.builder):
        # Every compile asks this, so a failure here must not reach the service.
        tried = guarded(engine)
        for library in builtins.libraries:
            for kinds in library.kinds.values():
                for kind in filter(tried.has_kernel, kinds):
                    for constraint in tried.constraints:
                        constraint.applies_to(kind)
    return Definition(
        kind="engine",
        function=function_name(engine.builder.cost),
        kernel_lib=engine.builder.library,
    )
