"""Cuts the weights out of a serialized ONNX model, without reading them.

What is left parses in milliseconds. Each weight is replaced by an external-data entry that gives
its place in the original bytes.
"""

from functools import lru_cache

RANGE_KEY = "npuforge.range"
_MAX_DEPTH = 100

# For each message, the fields that may lead to a tensor, and the message that they hold.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {4: "values", 9: "values", 10: "values"},  # float_data, raw_data, double_data
}
# Exporters attach kilobytes of stack trace to every node, which are not worth walking.
_WALK_ABOVE = {"node": 16384, "attribute": 16384}
_LEAST_WALKED = 1024
_EXTERNAL_DATA_FIELD = 13


class WireError(ValueError):
    """The bytes are not protobuf."""


class Truncated(WireError):
    """The bytes end in the middle of a field."""


def without_weights(model: memoryview) -> bytes:
    return _slim(model, 0, len(model), "model", 0)


def _slim(data: memoryview, position: int, end: int, message: str, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise WireError("its graphs are nested too deeply")
    children = _CHILDREN[message]
    parts: list[bytes | memoryview] = []
    kept_from = position
    while position < end:
        field_start = position
        # Most numbers are one byte, and a call for each would double the walk's time.
        tag, position = data[position], position + 1
        if tag > 0x7F:
            tag, position = _read_varint(data, field_start, end)
        wire_type = tag & 7
        if tag < 8 or wire_type not in (0, 1, 2, 5):
            raise WireError(f"byte {field_start} starts no field")
        if wire_type & 1:
            length = 8 if wire_type == 1 else 4
        elif position < end and (length := data[position]) <= 0x7F:
            position += 1
        else:
            length, position = _read_varint(data, position, end)
        if wire_type == 0:
            continue
        start, position = position, position + length
        if position > end:
            kind = WireError if depth else Truncated
            raise kind(f"a field needs {position} bytes, but its message ends at {end}")
        child = length > _LEAST_WALKED and children.get(tag >> 3)
        if child and length > _WALK_ABOVE.get(child, 0):
            if child == "values":
                entry = _RANGE_ENTRY + _field(2, b"%d,%d" % (start, length))
                replacement = _field(_EXTERNAL_DATA_FIELD, entry)
            else:
                replacement = _field(tag >> 3, _slim(data, start, position, child, depth + 1))
            parts += (data[kept_from:field_start], replacement)
            kept_from = position
    parts.append(data[kept_from:end])
    return b"".join(parts)


def _read_varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while position < end:
        byte = data[position]
        position += 1
        if byte < 0x80:
            return value | byte << shift, position
        value |= (byte & 0x7F) << shift
        shift += 7
        if shift > 63:
            raise WireError(f"the number before byte {position} is too long")
    raise Truncated(f"it ends in the middle of a number, at byte {end}")


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)


@lru_cache(1024)
def field_head(number: int, length: int) -> bytes:
    """What precedes a field of bytes, or a message."""
    return _varint(number << 3 | 2) + _varint(length)


def _field(number: int, payload: bytes) -> bytes:
    return field_head(number, len(payload)) + payload


_RANGE_ENTRY = _field(1, RANGE_KEY.encode())
