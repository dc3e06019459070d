"""What every op name and engine resolves to. A compile keeps one snapshot from start to end."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import onnx.defs
from onnx.defs import OpSchema

from engines.backends import builtin_engines
from engines.backends.engine import Engine
from engines.catalog.onnx_schemas import prototype_of, qualified_name
from engines.ir.op import Op
from engines.ir.prototype import Prototype
from engines.ir.source import SourceFunction
from engines.model.program import OpRecord
from engines.ops import builtin_ops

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

    def instantiate(self, given: Mapping[str, Any], output_count: int) -> Op | None:
        """The op with these attributes, unless its class does not know one of them."""
        if self.kind is None:
            return None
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
        return self.kind(**values).specialized()


class Catalog:
    """The built-in ops and engines. It only ever adds to its own memo, so threads may share it."""

    def __init__(self) -> None:
        self.engines: Mapping[str, Engine] = {engine.name: engine for engine in builtin_engines()}
        self.engines_version = ""
        self._kinds = {kind.__name__: kind for kind in builtin_ops()}
        self._kinds_by_op: dict[str, list[type[Op]]] = defaultdict(list)
        for kind in self._kinds.values():
            self._kinds_by_op[kind.op_name].append(kind)
        self._resolved: dict[tuple[str, int], OpDefinition] = {}

    @cached_property
    def _schemas(self) -> dict[str, list[OpSchema]]:
        by_name: dict[str, list[OpSchema]] = {}
        for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=_since):
            by_name.setdefault(qualified_name(schema.domain, schema.name), []).append(schema)
        return by_name

    def names(self) -> list[str]:
        declared = (kind.op_name for kind in self._kinds.values() if kind.prototype)
        return sorted({*self._schemas, *declared})

    def first_opset(self, name: str) -> int | None:
        """The opset that brought an ONNX op."""
        return _since(self._schemas[name][0]) if name in self._schemas else None

    def resolve(self, name: str, opset: int | None) -> OpDefinition | None:
        """What a name means at an opset of its domain, or at the newest."""
        key = (name, min(opset or NEWEST_OPSET, NEWEST_OPSET))
        definition = self._resolved.get(key)
        if definition is None and (definition := self._define(*key)):
            self._resolved[key] = definition
        return definition

    def restore(self, record: OpRecord) -> Op:
        """The op of a built model. Raises ValueError."""
        if record.kind not in self._kinds:
            raise ValueError(f"there is no kernel '{record.kind}'")
        try:
            return msgspec.convert(record.attrs, self._kinds[record.kind])
        except msgspec.ValidationError as error:
            raise ValueError(f"the attributes of {record.kind} are wrong ({error})") from error

    def _define(self, name: str, opset: int) -> OpDefinition | None:
        kinds = self._kinds_by_op.get(name, [])
        schemas = self._schemas.get(name, [])
        if schemas and any(kind.library == "transformer" for kind in kinds):
            opset = max(opset, _since(schemas[0]))
        kind = next((kind for kind in kinds if opset in kind.opsets), None)
        if kind and kind.prototype:
            return OpDefinition(kind.prototype, kind)
        schema = next((schema for schema in reversed(schemas) if _since(schema) <= opset), None)
        return OpDefinition(prototype_of(schema), kind, schema=schema) if schema else None


def _since(schema: OpSchema) -> int:
    return schema.since_version
