"""What every op name and engine resolves to. A compile keeps one snapshot from start to end."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import msgspec
import onnx.defs
from onnx.defs import OpSchema

from engines.backends import builtin_engines
from engines.backends.engine import Engine
from engines.catalog.builders import registry_of
from engines.catalog.definitions import PYTHON_OP_PREFIX, engines_version, is_engine, version_of
from engines.catalog.libraries import KernelLibrary, kernel_libraries
from engines.catalog.onnx_schemas import prototype_of, qualified_name
from engines.catalog.packages import Packages
from engines.catalog.prototypes import from_spec
from engines.ir.op import Op
from engines.ir.prototype import Prototype
from engines.ir.source import SourceFunction
from engines.model.program import OpRecord
from engines.ops import builtin_ops
from engines.ops.python import PythonOp

OLDEST_OPSET = 7
NEWEST_OPSET = onnx.defs.onnx_opset_version()


@dataclass(frozen=True, eq=False)
class OpDefinition:
    """An op at one opset. It is built from the first that it has of a class, a body, a schema."""

    prototype: Prototype
    kind: type[Op] | None = None
    body: SourceFunction | None = None
    schema: OpSchema | None = None
    version: str = ""
    """Of a custom op."""
    package: str = ""
    replaces_builtin: bool = False
    library: KernelLibrary | None = None

    def instantiate(self, given: Mapping[str, Any], output_count: int) -> Op | None:
        """The op with these attributes, unless its class does not know one of them."""
        if self.kind is None:
            return None
        if issubclass(self.kind, PythonOp):
            return self.kind.of(self.package, given, output_count)
        fields, values = self.kind.__struct_fields__, {}
        for attribute in self.prototype.attributes:
            value = given.get(attribute.name, attribute.default)
            if attribute.name in fields:
                if value is not None:
                    values[attribute.name] = value
            elif value != attribute.default and not (
                attribute.name in self.kind.became_inputs
                or attribute.name in self.kind.ignored_attributes
            ):
                return None
        if "output_count" in fields:
            values["output_count"] = output_count
        op = self.kind(**values)
        return self.library.before_inference(op) if self.library else op


@cache
def _onnx_schemas() -> dict[str, list[OpSchema]]:
    by_name: dict[str, list[OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=_since):
        by_name.setdefault(qualified_name(schema.domain, schema.name), []).append(schema)
    return by_name


class Catalog:
    """It only ever adds to its own memos, so threads may share it."""

    def __init__(self) -> None:
        """The built-in ops and engines."""
        self._kinds = {kind.__name__: kind for kind in builtin_ops()}
        self.libraries = kernel_libraries(self._kinds.values())
        self._builtins: dict[tuple[str, int], OpDefinition] = {}
        self._customs: dict[str, OpDefinition] = {}
        self._read_index: Callable[[], Mapping[str, str]] = dict
        self._packages: Packages | None = None

    def with_custom(self, index: Callable[[], Mapping[str, str]], packages: Packages) -> "Catalog":
        """The built-ins and these. `index` gives each name's package; a run never asks for it."""
        catalog = copy(self)
        for memo in "_index", "engines", "engines_version":
            vars(catalog).pop(memo, None)
        catalog._customs, catalog._read_index, catalog._packages = {}, index, packages
        return catalog

    @cached_property
    def _index(self) -> Mapping[str, str]:
        return self._read_index()

    @cached_property
    def engines_version(self) -> str:
        return engines_version(self._index)

    @cached_property
    def engines(self) -> Mapping[str, Engine]:
        engines = list(builtin_engines())
        for name in sorted(filter(is_engine, self._index)):
            assert self._packages
            engines.append(self._packages.engine(name, self._index[name]))
        registry_of(engines)
        return {engine.name: engine for engine in engines}

    def builtin_names(self) -> list[str]:
        own = (name for library in self.libraries for name in library.kinds)
        return sorted({*_onnx_schemas(), *filter(self.is_builtin, own)})

    def names(self) -> list[str]:
        return sorted({*self.builtin_names(), *(n for n in self._index if not is_engine(n))})

    def is_builtin(self, name: str) -> bool:
        domain, _, bare = name.rpartition("::")
        kinds = (kind for library in self.libraries for kind in library.kinds.get(name, ()))
        return any(kind.prototype for kind in kinds) or onnx.defs.has(bare, domain)

    def first_opset(self, name: str) -> int | None:
        """The opset that brought an ONNX op."""
        schemas = _onnx_schemas().get(name)
        return _since(schemas[0]) if schemas else None

    def resolve(self, name: str, opset: int | None) -> OpDefinition | None:
        """What a name means at an opset of its domain, or at the newest."""
        if name in self._index and not is_engine(name):
            if name not in self._customs:
                self._customs[name] = self._define_custom(name, self._index[name])
            return self._customs[name]
        key = (name, min(opset or NEWEST_OPSET, NEWEST_OPSET))
        definition = self._builtins.get(key)
        if definition is None and (definition := self._define(*key)):
            self._builtins[key] = definition
        return definition

    def restore(self, record: OpRecord) -> Op:
        """The op of a built model. Raises ValueError.

        A Python op's package is read when the op first runs. Check `python_ops` before that.
        """
        kind, name = self._kinds.get(record.kind), record.kind.removeprefix(PYTHON_OP_PREFIX)
        if name != record.kind:
            if self._packages is None:
                raise ValueError(f"it uses the custom op {name}, and no plug-ins are loaded")
            kind = self._packages.op_class(name, str(record.attrs.get("package")))
        if kind is None:
            raise ValueError(f"there is no kernel '{record.kind}'")
        try:
            return msgspec.convert(record.attrs, kind)
        except msgspec.ValidationError as error:
            raise ValueError(f"the attributes of {record.kind} are wrong ({error})") from error

    def _define(self, name: str, opset: int) -> OpDefinition | None:
        schemas = _onnx_schemas().get(name, [])
        library = next((library for library in self.libraries if name in library.kinds), None)
        if schemas and library and library.at_any_opset:
            opset = max(opset, _since(schemas[0]))
        kinds = library.kinds[name] if library else []
        kind = next((kind for kind in kinds if opset in kind.opsets), None)
        if kind and kind.prototype:
            return OpDefinition(kind.prototype, kind, library=library)
        schema = next((schema for schema in reversed(schemas) if _since(schema) <= opset), None)
        if schema is None:
            return None
        return OpDefinition(prototype_of(schema), kind, schema=schema, library=library)

    def _define_custom(self, name: str, package: str) -> OpDefinition:
        assert self._packages
        stored = self._packages.package(package).definitions[name]
        assert stored.prototype
        return OpDefinition(
            from_spec(name, stored.prototype),
            None if stored.graph else self._packages.op_class(name, package),
            self._packages.function_of(stored.graph) if stored.graph else None,
            version=version_of(name, package),
            package=package,
            replaces_builtin=stored.replaces_builtin,
        )


def python_ops(records: list[OpRecord]) -> dict[str, str]:
    """The names of a built model's Python ops, by version."""
    return {
        version_of(name, str(record.attrs.get("package"))): name
        for record in records
        if (name := record.kind.removeprefix(PYTHON_OP_PREFIX)) != record.kind
    }


def _since(schema: OpSchema) -> int:
    return schema.since_version
