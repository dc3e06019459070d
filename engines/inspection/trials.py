"""Tests a plug-in's kernels against their own rules and examples."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from engines.backends.custom import custom
from engines.catalog.folder import Plugin
from engines.catalog.modules import run_plugin
from engines.catalog.prototypes import data_types
from engines.importers.attributes import convert_attributes
from engines.inspection.graph_ops import SAMPLE_ATTRIBUTES
from engines.inspection.plugins import describe
from engines.ir.constants import Literal
from engines.ir.dtypes import FLOAT_TYPES, NUMPY_TYPES, Array, dtype_of
from engines.ir.graph import Node, Value
from engines.ir.inference import KERNEL_ERRORS, infer_types
from engines.ir.op import run_kernel
from engines.ir.prototype import Prototype, port_at
from engines.ir.types import ShapeError
from engines.ops.python import CustomOp, Example, PythonOp
from engines.toolchain import Toolchain
from schemas.ops import PluginError
from schemas.problems import Refusal
from schemas.tensors import DTYPE_NAMES

_SHAPES = [(4, 6), (2, 4, 6), (8,), (4, 4), (1, 4, 6, 6), (2, 32)]
_MADE_UP = 2
"""Cases for each type."""


class Trial(NamedTuple):
    op: str
    case: str
    failure: str | None = None


class _NotAccepted(Exception):
    """The op's own prototype, constraints or shape rule refuse these inputs."""


def try_plugins(plugins: Sequence[Plugin]) -> Iterator[list[Trial]]:
    for plugin, package in zip(plugins, describe(plugins), strict=True):
        if isinstance(package, PluginError):
            yield [Trial(plugin.file, "import", package.message)]
        elif not package.definitions:
            yield [Trial(plugin.file, "import", "It declares no op and no engine.")]
        else:
            tools, trials = Toolchain.builtin().with_custom(package.entries()), []
            for name, declared in run_plugin(plugin.module, package.sources).items():
                if isinstance(declared, CustomOp):
                    trials += _try_op(name, declared, tools)
                else:
                    trials.append(Trial(name, "import"))
            yield trials


def _try_op(name: str, declared: CustomOp, tools: Toolchain) -> list[Trial]:
    def attempt(case: str, example: Example, may_refuse: bool) -> Trial | None:
        try:
            _run(declared.prototype, example, tools)
        except _NotAccepted as error:
            refusals.append(str(error))
            return None if may_refuse else Trial(name, case, str(error))
        except (*KERNEL_ERRORS, Refusal) as error:
            return Trial(name, case, str(error))
        return Trial(name, case)

    refusals: list[str] = []
    examples = enumerate(declared.examples, start=1)
    trials = [attempt(f"example {number}", example, False) for number, example in examples]
    if not trials:
        for dtype in _types_to_try(declared.prototype):
            made_up = (attempt(*case, True) for case in _made_up(declared.prototype, dtype))
            trials += islice(filter(None, made_up), _MADE_UP)
    why = f" ({refusals[0]})" if refusals else ""
    untried = Trial(name, "made-up inputs", f"The op takes none of them{why}. Give it examples.")
    return list(filter(None, trials)) or [untried]


def _types_to_try(prototype: Prototype) -> list[str]:
    """An op that names no types is taken to be about floats."""
    types = data_types(prototype)
    return ["float32"] if len(types) == len(DTYPE_NAMES) else [t for t in types if t != "string"]


def _made_up(prototype: Prototype, dtype: str) -> Iterator[tuple[str, Example]]:
    random = np.random.default_rng(0)
    attrs = {a.name: SAMPLE_ATTRIBUTES.get(a.type) for a in prototype.attributes if a.required}
    ports = [port for port in prototype.inputs if port.arity != "optional" and port.at_least]
    ports += [port for port in ports[-1:] if port.arity == "variadic"]
    for same, shape in product((True, False), _SHAPES):
        inputs: list[Array | None] = [None] * len(prototype.inputs)
        for number, port in enumerate(ports):
            allowed = prototype.allowed(port)
            own = dtype if dtype in allowed or allowed == ("any",) else allowed[0]
            values = random.uniform(0.5, 2, shape if same or not number else shape[-1:])
            position = prototype.inputs.index(port)
            if inputs[position] is not None:
                position = len(inputs)
                inputs.append(None)
            inputs[position] = values.astype(NUMPY_TYPES[own])
        while inputs and inputs[-1] is None:
            inputs.pop()
        described = ", ".join(str(Literal(array).type) for array in inputs if array is not None)
        yield described or "no inputs", Example(inputs, attrs=attrs)


def _run(prototype: Prototype, example: Example, tools: Toolchain) -> None:
    inputs = [_array(given, prototype, index) for index, given in enumerate(_each(example.inputs))]
    expected = None if example.outputs is None else _each(example.outputs)
    count = len(expected or [port for port in prototype.outputs if port.arity != "optional"]) or 1
    constants = [None if array is None else Literal(array) for array in inputs]
    values = [Value("", c.type, None, c) if c else None for c in constants]
    dtypes = [value.dtype if value else None for value in values]
    attrs: dict[str, Any] = {}
    wrong = list(prototype.check_ports([dtype or "" for dtype in dtypes], ["y"] * count))
    wrong = wrong or list(prototype.check_types(dtypes))
    wrong += [text for _, text in convert_attributes(prototype, _as_read(example.attrs), attrs)]
    if wrong:
        raise _NotAccepted(" ".join(wrong))

    definition = tools.catalog.resolve(prototype.name, None)
    op = definition.instantiate(attrs, count) if definition else None
    assert isinstance(op, PythonOp)
    if unmet := op.unmet(values):
        raise _NotAccepted(f"it requires that {' and '.join(unmet)}")
    try:
        types = infer_types(op, values, count)
    except ShapeError as error:
        raise _NotAccepted(str(error)) from error
    node, target = Node(prototype.name, op, list(values)), next(iter(tools.targets.values()))
    node.outputs = [Value("", type) for type in types]
    if custom.builder and all(type.planned for type in types):
        custom.builder.cost([node], [], target)
        custom.builder.workspace([node], target)
    with np.errstate(all="ignore"):
        results = run_kernel(op, inputs, [type.dtype for type in types])
    for index, (result, wanted) in enumerate(zip(results, expected or (), strict=False)):
        _compare(index, result, np.asarray(wanted), example)


def _each(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, np.ndarray) else list(tensors)


def _array(given: Any, prototype: Prototype, index: int) -> Array | None:
    """Plain lists take a type that their port allows."""
    if given is None or isinstance(given, np.ndarray | np.generic):
        return None if given is None else np.asarray(given)
    array = np.asarray(given)
    allowed = prototype.allowed(port_at(prototype.inputs, index)) if prototype.inputs else ("any",)
    natural = "float32" if array.dtype.kind == "f" else dtype_of(array)
    fitting = [t for t in (natural, "float32") if t in allowed or allowed == ("any",)]
    return array.astype(NUMPY_TYPES[(fitting or allowed)[0]])


def _as_read(attrs: Mapping[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(convert, value))
        return Literal(value) if isinstance(value, np.ndarray) else value

    return {name: convert(value) for name, value in attrs.items()}


def _compare(index: int, result: Array, wanted: Array, example: Example) -> None:
    if result.shape != wanted.shape:
        raise ValueError(f"output {index} has the shape {result.shape}, not {wanted.shape}")
    if dtype_of(result) in FLOAT_TYPES:
        wide = result.astype(np.float64), wanted.astype(np.float64)
        same = np.isclose(*wide, rtol=example.rtol, atol=example.atol, equal_nan=True)
    else:
        same = result == wanted
    if not np.all(same):
        at = tuple(map(int, np.argwhere(~np.asarray(same))[0]))
        raise ValueError(f"output {index} is {result[at]} at {list(at)}, not {wanted[at]}")
