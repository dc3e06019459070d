"""An op as an ONNX node: its domain, name and attributes, and the opsets that have it so."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import onnx
from onnx import AttributeProto, helper, numpy_helper

from engines.catalog.onnx_schemas import prototype_of
from engines.ir.dtypes import FLOAT_TYPES, ONNX_NUMBERS
from engines.ir.op import Op, TensorAttribute
from engines.ir.prototype import Prototype, port_at
from engines.ops.elementwise import Mod
from engines.ops.movement import Pad
from engines.ops.normalization import GroupNormalization
from engines.ops.python import PythonOp
from engines.ops.reference import Reference
from engines.ops.resize import Resize
from engines.ops.spectra import DFT
from engines.ops.transformer import ShortMaskAttention
from engines.ops.warping import GridSample

CUSTOM_DOMAIN = "npuforge.custom"

ATTRIBUTE_TYPES: Mapping[str, AttributeProto.AttributeType] = {
    "int": AttributeProto.INT, "bool": AttributeProto.INT, "type": AttributeProto.INT,
    "ints": AttributeProto.INTS, "bools": AttributeProto.INTS, "types": AttributeProto.INTS,
    "float": AttributeProto.FLOAT, "floats": AttributeProto.FLOATS,
    "string": AttributeProto.STRING, "strings": AttributeProto.STRINGS,
    "tensor": AttributeProto.TENSOR, "tensors": AttributeProto.TENSORS,
}  # fmt: skip
_OWN_FIELDS = ("output_count", "captured")


@cache
def onnx_prototype(name: str, opset: int) -> Prototype | None:
    domain, _, bare = name.rpartition("::")
    if not onnx.defs.has(bare, opset, domain):
        return None
    return prototype_of(onnx.defs.get_schema(bare, opset, domain))


def prototype_at(op: Op, opset: int) -> Prototype | None:
    """None for an op that ONNX knows nothing of, or not yet."""
    if isinstance(op, Reference):
        node = onnx.NodeProto.FromString(op.node)
        return None if node.domain else onnx_prototype(node.op_type, opset)
    return None if isinstance(op, PythonOp) else op.prototype or onnx_prototype(op.op_name, opset)


def fits(op: Op, inputs: Sequence[str | None], outputs: Sequence[str], opset: int) -> bool:
    """Whether the op, with inputs and outputs of these types, can be written at an opset."""
    node, prototype = template(op, opset), prototype_at(op, opset)
    if node.domain or prototype is None:
        return bool(node.domain)
    known = {attribute.name for attribute in prototype.attributes}
    given = [a.name for a in node.attribute] if isinstance(op, Reference) else _changed_fields(op)
    allowed = (prototype.allowed(port_at(prototype.outputs, i)) for i in range(len(outputs)))
    return (
        _first_opset(op, outputs[0]) <= opset
        and known.issuperset(given)
        and not any(prototype.check_ports([dtype or "" for dtype in inputs], outputs))
        and not any(prototype.check_types(inputs))
        and all(dtype in types for dtype, types in zip(outputs, allowed, strict=True))
    )


def _first_opset(op: Op, dtype: str) -> int:
    """For meanings that are younger than the op's attributes and types show."""
    match op:
        case Pad(mode="wrap") | Resize(coordinate_transformation_mode="half_pixel_symmetric"):
            return 19
        case DFT() | GridSample():
            return 20
        case GroupNormalization():
            return 21
        case ShortMaskAttention():
            return 24
        case Mod(fmod=0) if dtype in FLOAT_TYPES:
            return 28
    return 0


def _changed_fields(op: Op) -> Iterator[str]:
    for field in msgspec.structs.fields(op):
        if field.name not in _OWN_FIELDS and getattr(op, field.name) not in (field.default, None):
            yield field.name


def template(op: Op, opset: int) -> onnx.NodeProto:
    """The node without its names and subgraphs. Attributes that have their default are left out."""
    if isinstance(op, Reference):
        node = onnx.NodeProto.FromString(op.node)
        del node.input[:], node.output[:]
        return node
    domain, _, name = op.op_name.rpartition("::")
    if isinstance(op, PythonOp):
        node = onnx.NodeProto(op_type=name, domain=domain or CUSTOM_DOMAIN)
        node.attribute.extend(map(_custom_attribute, msgspec.msgpack.decode(op.attrs).items()))
        return node
    node, prototype = onnx.NodeProto(op_type=name), prototype_at(op, opset)
    if domain:
        node.domain = domain
    for attribute in prototype.attributes if prototype else ():
        value = getattr(op, attribute.name) if attribute.name in op.__struct_fields__ else None
        unset = value is None or (value == () and attribute.default is None)
        # ONNX's checker fails on a MeanVarianceNormalization that leaves its axes to the default.
        wanted = attribute.required or name == "MeanVarianceNormalization"
        if (wanted and value is not None) or not (unset or value == attribute.default):
            node.attribute.append(make_attribute(attribute.name, attribute.type, value))
    return node


def make_attribute(name: str, type: str, value: Any) -> AttributeProto:
    """`value` is as the importer's converters give it. An opaque one shows its own type."""

    def entry(item: Any) -> Any:
        if isinstance(item, TensorAttribute):
            return numpy_helper.from_array(item.array)
        if type in ("type", "types"):
            return ONNX_NUMBERS.get(item, 0)
        return int(item) if type == "int" else item

    given = list(map(entry, value)) if isinstance(value, tuple) else entry(value)
    kind = ATTRIBUTE_TYPES.get(type, AttributeProto.INTS if value == () else None)
    return helper.make_attribute(name, given, attr_type=kind)


def _custom_attribute(pair: tuple[str, Any]) -> AttributeProto:
    name, value = pair
    entries = value if isinstance(value, list) else [value]
    if any(entry is None or isinstance(entry, list) for entry in entries):
        # ONNX has no attribute that holds lists of lists.
        return helper.make_attribute(name, json.dumps(value))
    made = [msgspec.convert(e, TensorAttribute) if isinstance(e, dict) else e for e in entries]
    return make_attribute(name, "opaque", tuple(made) if isinstance(value, list) else made[0])
