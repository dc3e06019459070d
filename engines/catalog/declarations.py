"""How a plug-in declares its ops and engines."""

import inspect
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar, Union, get_args, get_origin

import numpy as np

from engines.backends.engine import Engine
from engines.catalog.definitions import ENGINE_PREFIX
from engines.catalog.prototypes import canonical, mistakes
from engines.ir.prototype import Arity, Attribute, AttributeType, Port, Prototype
from engines.ops.python import CustomOp, Example, Rule
from schemas.ops import OP_NAME
from schemas.tensors import DTYPE_NAMES

Function = Callable[..., Any]
Kernel = TypeVar("Kernel", bound=Function)
Declared = dict[str, CustomOp | Engine]

_collector: ContextVar[Declared | None] = ContextVar("collector", default=None)
_SCALARS: dict[object, AttributeType] = {
    int: "int", float: "float", str: "string", bool: "bool", np.ndarray: "tensor", np.dtype: "type",
}  # fmt: skip
_LISTS: dict[object, AttributeType] = {
    "int": "ints", "float": "floats", "string": "strings", "bool": "bools", "tensor": "tensors",
    "type": "types", "ints": "int_lists",
}  # fmt: skip


@contextmanager
def collecting(declared: Declared) -> Iterator[None]:
    """Outside such a block a declaration is only checked, so a plug-in imports like any module."""
    token = _collector.set(declared)
    try:
        yield
    finally:
        _collector.reset(token)


def custom_op(
    name: str,
    *,
    prototype: Prototype | None = None,
    types: Sequence[str] | None = None,
    outputs: int = 1,
    shape: Function | None = None,
    dtype: Function | str | None = None,
    constraints: Mapping[str, Function] | None = None,
    workspace: Function | None = None,
    cost: Function | None = None,
    examples: Sequence[Example] = (),
    replaces_builtin: bool = False,
) -> Callable[[Kernel], Kernel]:
    """Declare a numpy function as the kernel of the op `name`, or `domain::Name`.

    With no `prototype`, positional parameters are inputs that share one of `types`, and
    keyword-only ones are attributes. Each rule takes the inputs in order, and by keyword the
    attributes that it names. `constraints` maps a sentence to its test, `workspace` gives bytes and
    `cost` microseconds; those two may also ask for `target`.
    """
    if not isinstance(name, str) or not re.fullmatch(OP_NAME, name):
        raise ValueError(f'{name!r} is no op name. Write @custom_op("Name") or "domain::Name"')
    name = name.removeprefix("ai.onnx::")
    if prototype and (types or outputs != 1):
        raise ValueError("give either a prototype, or types and outputs")

    def declare(kernel: Kernel) -> Kernel:
        made = prototype or _prototype_of(kernel, types or DTYPE_NAMES, outputs, dtype)
        made = canonical(replace(made, name=name))
        if wrong := list(mistakes(made)):
            raise ValueError(" ".join(wrong))
        if made.subgraphs:
            raise ValueError("a numpy kernel cannot run subgraphs; define the op by a graph")
        type_rule = (lambda *_: dtype) if isinstance(dtype, str | type | np.dtype) else dtype
        declared = CustomOp(
            made,
            Rule("its kernel", kernel),
            _rule("its shape rule", shape),
            _rule("its type rule", type_rule),
            [Rule(sentence, test) for sentence, test in (constraints or {}).items()],
            _rule("its workspace rule", workspace),
            _rule("its cost rule", cost),
            examples,
            replaces_builtin,
        )
        _declare(name, declared)
        return kernel

    return declare


def custom_engine(engine: Engine) -> Engine:
    """Add an engine to placement. It runs the kernels of the ops that it accepts."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", engine.name):
        raise ValueError(f"{engine.name!r} is no engine name")
    if engine.builder is None:
        raise ValueError(f"the engine {engine.name} needs a KernelBuilder")
    if not isinstance(engine.rank, int):
        raise ValueError("an engine's rank is an integer")
    if engine.process_engine not in ("NPU", "HOST_CPU", "UDF"):
        raise ValueError("an engine's process_engine is NPU, HOST_CPU or UDF")
    _declare(ENGINE_PREFIX + engine.name, engine)
    return engine


def _declare(name: str, declaration: CustomOp | Engine) -> None:
    if (declared := _collector.get()) is not None:
        if name in declared:
            raise ValueError(f"{name} is declared twice")
        declared[name] = declaration


def _rule(what: str, function: Function | None) -> Rule | None:
    if function is not None and not callable(function):
        raise ValueError(f"{what} must be a function of the inputs")
    return Rule(what, function) if function else None


def _prototype_of(
    kernel: Function, allowed: Sequence[str], outputs: int, dtype: Function | str | None
) -> Prototype:
    inputs: list[Port] = []
    attributes = []
    for parameter in inspect.signature(kernel).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY:
            attributes.append(_attribute_of(parameter, kernel))
        elif parameter.kind is not parameter.VAR_KEYWORD:
            arity: Arity = "required" if parameter.default is parameter.empty else "optional"
            if parameter.kind is parameter.VAR_POSITIONAL:
                arity = "variadic"
            inputs.append(Port(parameter.name, "T", arity, at_least=0 if inputs else 1))
    inputs = [port if port.arity == "variadic" else replace(port, at_least=1) for port in inputs]
    result = dtype if isinstance(dtype, str) else "any" if dtype else "T"
    names = ["y"] if outputs == 1 else [f"y{index}" for index in range(outputs)]
    return Prototype(
        "",
        tuple(inputs),
        tuple(Port(name, result) for name in names),
        tuple(attributes),
        types={"T": (allowed,) if isinstance(allowed, str) else tuple(allowed)},
    )


def _attribute_of(parameter: inspect.Parameter, kernel: Function) -> Attribute:
    required = parameter.default is parameter.empty
    default, hint = None if required else parameter.default, parameter.annotation
    if isinstance(hint, str):
        hint = eval(hint, inspect.unwrap(kernel).__globals__)
    kind = _type_named(hint) or (None if required else _type_of(default)) or "opaque"
    if kind == "type" and not isinstance(default, str | None):
        default = np.dtype(default).name
    return Attribute(parameter.name, kind, default, required)


def _type_named(hint: Any) -> AttributeType | None:
    origin = get_origin(hint) or hint
    entries = [entry for entry in get_args(hint) if entry not in (type(None), ...)]
    if origin in (Union, types.UnionType):
        kinds = set(map(_type_named, entries))
        return "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else None
    if origin in (list, tuple, Sequence) and entries:
        return _LISTS.get(_type_named(entries[0]))
    return _SCALARS.get(origin)


def _type_of(default: Any) -> AttributeType | None:
    if isinstance(default, tuple | list):
        kinds = set(map(_type_of, default))
        return _LISTS.get("float" if "float" in kinds else next(iter(kinds), None))
    return _SCALARS.get(type(default))
