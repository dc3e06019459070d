"""Resolves a source node's op, ports and attributes, which needs none of its input types."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engines.catalog.snapshot import Catalog, OpDefinition
from engines.importers.attributes import convert_attributes
from engines.ir.dtypes import NUMPY_TYPES, Array
from engines.ir.op import Op
from engines.ir.prototype import Attribute, Port, Prototype
from engines.ir.source import SourceFunction, SourceNode
from schemas.problems import suggest

_MAX_SUGGESTIONS = 50


@dataclass(slots=True)
class Signature:
    """What all nodes that are written alike share."""

    faults: list[tuple[str, str]] = field(default_factory=list)
    definition: OpDefinition | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    op: Op | None = None
    type_faults: dict[Hashable, list[str]] = field(default_factory=dict)

    def former_attributes(self, first_dtype: str) -> list[tuple[int, Array]]:
        """The constant inputs that stand for an old opset's attributes, with their positions."""
        assert self.op and self.definition
        found = []
        for attribute in self.definition.prototype.attributes:
            value = self.attrs.get(attribute.name, attribute.default)
            if attribute.name in self.op.became_inputs and value is not None:
                position, dtype = self.op.became_inputs[attribute.name]
                with np.errstate(over="ignore"):
                    found.append(
                        (position, np.array(value).astype(NUMPY_TYPES[dtype or first_dtype]))
                    )
        return found


class Signatures:
    def __init__(self, catalog: Catalog, functions: Mapping[str, SourceFunction]) -> None:
        self._catalog = catalog
        self._functions = functions
        self._known: dict[Hashable, Signature] = {}
        self._pinned: list[Any] = []
        self._unknown_ops = 0
        self.versions: dict[str, str] = {}
        """Every op name that was looked up in the catalog, with the version that it found."""

    def of(
        self, node: SourceNode, attrs: Mapping[str, Any], opsets: Mapping[str, int]
    ) -> Signature:
        opset = opsets.get(node.op.rpartition("::")[0])
        inputs, outputs = node.inputs, node.outputs
        gaps = ("" in inputs or "" in outputs) and tuple(map(bool, [*inputs, *outputs]))
        # repr tells 1 from 1.0 and 0.0 from -0.0, and names constants and graphs by identity.
        key = (node.op, opset, len(inputs), len(outputs), gaps, repr(attrs) if attrs else "")
        signature = self._known.get(key)
        if signature is None:
            signature = self._known[key] = self._resolve(node, attrs, opset)
            self._pinned.append(attrs)
        return signature

    def _resolve(self, node: SourceNode, attrs: Mapping[str, Any], opset: int | None) -> Signature:
        definition = self._define(node.op, opset)
        if definition is None:
            return Signature([("unknown_op", self._describe_unknown(node.op, opset))])
        signature, prototype = Signature(definition=definition), definition.prototype
        signature.faults += [
            ("wrong_ports", message) for message in prototype.check_ports(node.inputs, node.outputs)
        ]
        if not node.outputs and not signature.faults:
            signature.faults.append(("wrong_ports", f"{node.op} needs at least one output."))
        signature.faults += convert_attributes(prototype, attrs, signature.attrs)
        if not signature.faults:
            signature.op = definition.instantiate(signature.attrs, len(node.outputs))
        return signature

    def _define(self, name: str, opset: int | None) -> OpDefinition | None:
        if function := self._functions.get(name):
            return OpDefinition(_function_prototype(name, function), body=function)
        definition = self._catalog.resolve(name, opset)
        if definition:
            self.versions[name] = definition.version
        return definition

    def _describe_unknown(self, name: str, opset: int | None) -> str:
        first = self._catalog.first_opset(name)
        if first is not None:
            return f"{name} came with opset {first}, and the graph has {opset}. Raise its opset."
        # Finding the nearest name is slow, and a graph may hold thousands of unknown ones.
        self._unknown_ops += 1
        known = [*self._catalog.names(), *self._functions]
        nearest = suggest(name, known) if self._unknown_ops <= _MAX_SUGGESTIONS else ""
        return f"There is no op '{name}'.{nearest or ' Register it as a custom op.'}"


def _function_prototype(name: str, function: SourceFunction) -> Prototype:
    """A model's own function declares no types, and any of its ports may be left out."""
    return Prototype(
        name,
        inputs=tuple(Port(port.name, "any", "optional", False) for port in function.body.inputs),
        outputs=tuple(Port(output, "any", "optional") for output in function.body.outputs),
        attributes=tuple(Attribute(key, "opaque") for key in function.defaults),
    )
