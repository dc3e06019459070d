"""Writes the starting file of a plug-in. Names from the user's files enter it only as literals."""

import json
import keyword
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from engines.catalog.prototypes import mistakes
from engines.catalog.store import InvalidOp
from engines.inspection.sketches import Sketch
from engines.ir.prototype import Attribute, Port
from schemas.ops import OP_NAME
from schemas.problems import suggest

_HEAD = '''"""Write each kernel, and its shape rule. Then run `npuforge ops test` on this file."""

from npuforge.plugin import {}
'''


def write_starter(sketches: Sequence[Sketch], only: str | None = None) -> str:
    names = [sketch.prototype.name for sketch in sketches]
    if not sketches:
        raise InvalidOp.of("no_unknown_op", "The file has no op that is not known already.")
    if only:
        sketches = [s for s in sketches if only in (s.prototype.name, *s.nodes)]
        if not sketches:
            way_out = suggest(only, names) or f" It has {', '.join(names)}."
            raise InvalidOp.of("unknown_op", f"The file has no new op '{only}'.{way_out}")
    imports = ["Attribute"] * any(sketch.prototype.attributes for sketch in sketches)
    taken = {"custom_op"}
    blocks = ["\n".join(_block(sketch, taken)) for sketch in sketches]
    head = _HEAD.format(", ".join([*imports, "Port", "Prototype", "custom_op"]))
    return "\n\n".join([head, *(f"{block}\n" for block in blocks)])


def _block(sketch: Sketch, taken: set[str]) -> Iterator[str]:
    prototype = sketch.prototype
    wrong = list(mistakes(prototype))
    if not re.fullmatch(OP_NAME, prototype.name):
        wrong.append("That is no op name.")
    if wrong:
        raise InvalidOp.of("invalid_definition", f"{prototype.name!r}: {' '.join(wrong)}")
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", prototype.name.rpartition("::")[2]).lower()
    function = _identifier(snake, taken)
    rule = _identifier(f"{function}_shape", taken)
    keywords = [a.name for a in prototype.attributes if _is_identifier(a.name)]
    local = {*keywords, "attrs"}
    inputs = [
        "*" * (port.arity == "variadic") + _identifier(port.name, local)
        for port in prototype.inputs
    ]
    is_variadic = bool(inputs) and inputs[-1].startswith("*")
    parameters = [*inputs, *["*"] * (bool(keywords) and not is_variadic), *keywords]
    parameters += ["**attrs"] * (len(keywords) < len(prototype.attributes))
    first = inputs[0].lstrip("*") + "[0]" * inputs[0].startswith("*") if inputs else None

    if sketch.combinations:
        table = _identifier(f"{function}_types".upper(), taken)
        yield from _type_rule(sketch, table, _identifier(f"{function}_dtype", taken))
    yield f"def {rule}({', '.join(parameters)}):"
    yield '    """The shape of all outputs, or a list with that of each."""'
    yield f"    return {first}.shape" if first else "    return ()"
    yield "\n\n@custom_op("
    yield f"    {_literal(prototype.name)},"
    yield f"    prototype=Prototype(\n        {_literal(prototype.name)},"
    entries = {
        "inputs": map(_port, prototype.inputs),
        "outputs": map(_port, prototype.outputs),
        "attributes": map(_attribute, prototype.attributes),
    }
    for part, texts in entries.items():
        listed = "".join(f"\n            {text}," for text in texts)
        yield f"        {part}=({listed}\n        )," if listed else f"        {part}=(),"
    types = ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in prototype.types.items())
    yield f"        types={{{types}}},\n    ),\n    shape={rule},"
    if sketch.combinations:
        yield f"    dtype={function}_dtype,"
    yield "    # With Example imported: examples=[Example(inputs=[[1.0]], outputs=[[2.0]])],\n)"
    yield f"def {function}({', '.join(parameters)}):"
    gives = ", ".join(re.sub(r"\W", "_", port.name) for port in prototype.outputs)
    yield f'    """Take numpy arrays, and return {gives}."""'
    yield f"    raise RuntimeError({_literal(f'write the kernel of {prototype.name}')})"


def _type_rule(sketch: Sketch, table: str, function: str) -> Iterator[str]:
    split = len(sketch.prototype.inputs)
    yield "# The types of the inputs that go together, and then those of the outputs."
    yield f"{table} = ["
    for row in sketch.combinations:
        yield f"    ({_literal(row[:split])}, {_literal(row[split:])}),"
    yield f"""]


def {function}(*inputs):
    for taken, given in {table}:
        if all(x is None or x.dtype == dtype for x, dtype in zip(inputs, taken)):
            return given
    raise TypeError("the inputs' types do not go together")

"""


def _is_identifier(name: str) -> bool:
    return (
        name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and name != "attrs"
    )


def _identifier(name: str, taken: set[str]) -> str:
    made = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", name)
    while made in taken or not _is_identifier(made):
        made += "_"
    taken.add(made)
    return made


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return json.dumps(value) if isinstance(value, str) and value.isascii() else ascii(value)


def _port(port: Port) -> str:
    fields = [port.name, port.type, *[port.arity] * (port.arity != "required")]
    return f"Port({', '.join(map(_literal, fields))})"


def _attribute(attribute: Attribute) -> str:
    last = ", required=True" if attribute.required else f", {_literal(attribute.default)}"
    return f"Attribute({_literal(attribute.name)}, {_literal(attribute.type)}{last})"
