"""The built-in ops: one module for each family."""

import importlib
import pkgutil

from engines.ir.op import Op


def builtin_ops() -> list[type[Op]]:
    """Every class in this package that is marked with `@op`."""
    found: list[type[Op]] = []
    for entry in pkgutil.walk_packages(__path__, prefix=f"{__name__}."):
        if "._" in entry.name:
            continue  # It holds no op, and is imported when it is needed.
        for member in vars(importlib.import_module(entry.name)).values():
            defined_here = isinstance(member, type) and member.__module__ == entry.name
            if defined_here and issubclass(member, Op) and "op_name" in vars(member):
                found.append(member)
    return found
