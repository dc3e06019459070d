"""Seeded changes to documents, protobuf messages and bytes, which mostly keep their structure."""

import copy
import math

from google.protobuf.descriptor import FieldDescriptor

SMALL = [0, 1, -1, 2, -2, 3, 4, 5, 7, 8, 16, 33]
HUGE = [65536, 10**6, 2**31 - 1, 2**31, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 0.5, -1.5, 1.0, 1e-45, 1e-9, 1e9, 3e38, 1e308, math.inf, -math.inf, math.nan]
TEXTS = [
    "",
    " ",
    "x",
    "层",
    "a/b",
    "\0",
    "%s{}",
    "<i>'\"",
    "0:0:0~1",
    "1",
    "nan",
    "0" * 64,
    "é" * 300,
]
TYPES = ["float16", "float64", "bfloat16", "int64", "int32", "uint8", "int4", "bool", "string"]
TYPES += ["complex64", "float8_e4m3fn", "seq(float32)", "optional(int64)", "map(int64,float32)"]
HALF_A_PAIR = "\ud800"


def integer(rng):
    return rng.choice(SMALL if rng.random() < 0.7 else HUGE)


def mutate(document, rng, *, is_json=True):
    """A copy of nested dicts and lists with up to three changes. Not JSON, it stays msgpack."""
    root = [copy.deepcopy(document)]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        places = list(_places(root, rng))
        words = [value for holder, key in places if isinstance(value := holder[key], str)]
        holder, key = rng.choice(places)
        roll = rng.random() if holder is not root else 1
        if roll < 0.1:
            del holder[key]
        elif roll < 0.17 and isinstance(holder, list):
            holder.insert(key, copy.deepcopy(holder[key]))
        elif roll < 0.13:
            holder[rng.choice(words + TEXTS + [HALF_A_PAIR] * 5 * is_json)] = holder.pop(key)
        elif roll < 0.22:
            other, position = rng.choice(places)
            holder[key] = copy.deepcopy(other[position])
        elif roll < 0.3:
            strays = [None, True, [], {}, [[]], [None], "x", 1.5, -1, {"": {}}]
            holder[key] = rng.choice(strays + [2**64, 10**400, HALF_A_PAIR] * is_json)
        else:
            holder[key] = _similar(holder[key], rng, words + [HALF_A_PAIR] * is_json)
    return root[0]


def _places(holder, rng):
    """Of a long list of numbers only a few, so that weights do not take every change."""
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    if len(keys) > 5 and isinstance(holder, list) and isinstance(holder[0], int | float):
        keys = rng.sample(keys, 2)
    for key in keys:
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key], rng)


def _similar(value, rng, words):
    match value:
        case bool():
            return not value
        case int() | None:
            return integer(rng)
        case float():
            return rng.choice(REALS)
        case str():
            return rng.choice(TYPES if "float" in value or "int" in value else words + TEXTS)
        case bytes():
            return mutate_bytes(value, rng)
        case list():
            return rng.choice([[], value[::-1], value[1:], value * 2, [*value, integer(rng)]])
    return dict(list(value.items())[1:])


def mutate_message(message, rng):
    """A copy of a protobuf message with up to three changes."""
    message = copy.deepcopy(message)
    for _ in range(rng.choice([1, 1, 2, 3])):
        fields = list(_fields(message, rng))
        words = [v for m, f in fields if isinstance(v := getattr(m, f.name), str)]
        holder, field = rng.choice(fields)
        values = getattr(holder, field.name)
        try:
            if rng.random() < 0.1:
                holder.ClearField(field.name)
            elif field.message_type and field.is_repeated and (not values or rng.random() < 0.5):
                values.add().MergeFrom(rng.choice(values) if values else values.add())
            elif field.message_type and field.is_repeated:
                del values[rng.randrange(len(values))]
            elif field.message_type:
                values.SetInParent()
            elif not field.is_repeated:
                setattr(holder, field.name, _field_value(field, values, rng, words))
            elif values and rng.random() < 0.7:
                index = rng.randrange(len(values))
                values[index] = _field_value(field, values[index], rng, words)
            else:
                values.append(_field_value(field, b"", rng, words))
        except ValueError:
            pass  # The number does not fit the field.
    return message


def _fields(message, rng):
    """Those that are set, and now and then one that is not."""
    if rng.random() < 0.2:
        yield message, rng.choice(message.DESCRIPTOR.fields)
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner, rng)


def _field_value(field, old, rng, words):
    if field.type == FieldDescriptor.TYPE_STRING:
        return rng.choice(words + TEXTS)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return mutate_bytes(old, rng)
    if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE):
        return rng.choice(REALS)
    return rng.randrange(30) if "type" in field.name else integer(rng)


def mutate_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    head, tail, length = data[:start], data[start:], rng.choice([1, 1, 1, 2, 8])
    changes = [
        head,
        head + tail[length:],
        head + rng.randbytes(length) + tail,
        *[head + rng.randbytes(length) + tail[length:]] * 3,
        head + b"\xff" * length + tail[length:],
    ]
    return rng.choice(changes)
