"""Prototypes, taken from ONNX's own definitions."""

import re
from functools import cache

import onnx
from onnx.defs import OpSchema

from engines.ir.dtypes import NAME_OF_ONNX_NUMBER
from engines.ir.prototype import Arity, Attribute, AttributeType, Port, Prototype, SubgraphSlot

_TYPE_NAMES = {
    onnx.TensorProto.DataType.Name(number).lower(): name
    for number, name in NAME_OF_ONNX_NUMBER.items()
}
_Option, _Type = OpSchema.FormalParameterOption, OpSchema.AttrType
_ARITIES: dict[object, Arity] = {
    _Option.Single: "required", _Option.Optional: "optional", _Option.Variadic: "variadic",
}  # fmt: skip
_ATTRIBUTE_TYPES: dict[object, AttributeType] = {
    _Type.INT: "int", _Type.FLOAT: "float", _Type.STRING: "string", _Type.TENSOR: "tensor",
    _Type.INTS: "ints", _Type.FLOATS: "floats", _Type.STRINGS: "strings", _Type.TENSORS: "tensors",
}  # fmt: skip
TYPE_ATTRIBUTES = frozenset(
    {
        "to",
        "dtype",
        "output_dtype",
        "output_datatype",
        "stash_type",
        "precision",
        "softmax_precision",
    }
)
"""ONNX declares these as integers, and means data types."""


def qualified_name(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}::{name}"


def prototype_of(schema: OpSchema) -> Prototype:
    attributes = sorted(schema.attributes.values(), key=lambda attribute: attribute.name)
    return Prototype(
        qualified_name(schema.domain, schema.name),
        inputs=tuple(map(_port, schema.inputs)),
        outputs=tuple(map(_port, schema.outputs)),
        attributes=tuple(_attribute(a) for a in attributes if a.type != _Type.GRAPH),
        subgraphs=tuple(
            SubgraphSlot(a.name, required=a.required) for a in attributes if a.type == _Type.GRAPH
        ),
        types={
            symbol.type_param_str: tuple(sorted(map(_type_name, symbol.allowed_type_strs)))
            for symbol in schema.type_constraints
        },
    )


@cache
def _type_name(text: str) -> str:
    """`seq(tensor(float))` is `seq(float32)`."""
    bare = re.sub(r"tensor\((\w+)\)", r"\1", text.replace(" ", ""))
    return re.sub(r"\w+", lambda word: _TYPE_NAMES.get(word[0], word[0]), bare)


def _port(port: OpSchema.FormalParameter) -> Port:
    arity = _ARITIES[port.option]
    return Port(port.name, _type_name(port.type_str), arity, port.is_homogeneous, port.min_arity)


def _attribute(attribute: OpSchema.Attribute) -> Attribute:
    kind: AttributeType = _ATTRIBUTE_TYPES.get(attribute.type, "opaque")
    default = None
    if attribute.default_value.type:
        default = onnx.helper.get_attribute_value(attribute.default_value)
        if isinstance(default, list):
            default = tuple(v.decode() if isinstance(v, bytes) else v for v in default)
        elif isinstance(default, bytes):
            default = default.decode()
    if kind == "int" and attribute.name in TYPE_ATTRIBUTES:
        kind, default = "type", NAME_OF_ONNX_NUMBER.get(default or 0)
    return Attribute(attribute.name, kind, default, attribute.required)
