"""Ops whose rules and kernel are a plug-in's Python functions, which are trusted with nothing."""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np

from engines.ir.constants import Literal
from engines.ir.dtypes import HALF_TYPES, NAME_OF_NUMPY_TYPE, Array, dtype_of
from engines.ir.graph import Value
from engines.ir.inference import infer_types
from engines.ir.op import Op, TensorAttribute, widen
from engines.ir.prototype import Prototype, port_at
from engines.ir.types import (
    UNKNOWN,
    UNKNOWN_RANK,
    Shape,
    ShapeError,
    TensorType,
    Undecidable,
    broadcast,
)
from schemas.tensors import canonical_dtype

PLUGIN_PATH = "<plug-in>/"
"""Starts the file name of a plug-in's code, which runs from a stored copy."""


def plugin_frames(error: BaseException) -> list[tuple[str, int]]:
    """The files and lines of plug-in code that an error passed through, outermost first."""
    frames, trace = [], error.__traceback__
    while trace:
        if (file := trace.tb_frame.f_code.co_filename).startswith(PLUGIN_PATH):
            frames.append((file.removeprefix(PLUGIN_PATH), trace.tb_lineno))
        trace = trace.tb_next
    return frames


@contextmanager
def foreign(what: str) -> Iterator[None]:
    """Whatever plug-in code raises, an exit too, becomes a ShapeError that names the line."""
    try:
        yield
    except (ShapeError, Undecidable, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:
        place = "".join(f" ({file}, line {line})" for file, line in plugin_frames(error)[-1:])
        raise ShapeError(f"{what} raised {type(error).__name__}: {error}{place}") from error


class Operand:
    """An input as a rule sees it."""

    def __init__(self, value: Value) -> None:
        self.dtype = value.dtype
        self.shape = value.shape
        self.rank = self.ndim = value.rank
        self._value = value

    @property
    def size(self) -> int:
        return self._value.type.size

    @property
    def nbytes(self) -> int:
        return self._value.type.nbytes

    def values(self) -> Array:
        """For a shape rule. Where they come at run time, the output is sized at run time."""
        return self._value.array().copy()


class Rule:
    """A function of an op's inputs. It gets those attributes that it has parameters for."""

    def __init__(self, what: str, function: Callable[..., Any]) -> None:
        self.what = what
        self.function = function

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def __call__(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        with foreign(self.what):
            parameters = self._parameters
            takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
            given = {k: v for k, v in attrs.items() if takes_all or k in parameters}
            positional = [
                p
                for p in parameters.values()
                if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name not in given
            ]
            padded = [*inputs, *[None] * (len(positional) - len(inputs))]
            for index, parameter in enumerate(positional):
                if padded[index] is None and parameter.default is not parameter.empty:
                    padded[index] = parameter.default
            return self.function(*padded, **given)


@dataclass(frozen=True)
class Example:
    """Inputs, and what the kernel must make of them. Lists of floats are taken as float32."""

    inputs: Sequence[Any]
    outputs: Sequence[Any] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    rtol: float = 1e-3
    atol: float = 1e-5


@dataclass(frozen=True)
class CustomOp:
    """What `custom_op` declares."""

    prototype: Prototype
    kernel: Rule
    shape: Rule | None
    dtype: Rule | None
    constraints: Sequence[Rule]
    workspace: Rule | None
    cost: Rule | None
    examples: Sequence[Example]
    replaces_builtin: bool


class PythonOp(Op):
    """Each version of a custom op is a subclass, whose code is loaded when it is first needed."""

    package: str
    """The digest of the stored code."""
    attrs: bytes
    """MessagePack, which keeps NaN and tells 0.0 from -0.0."""
    output_count: int

    declaration: ClassVar[Callable[[], CustomOp]]
    library = "custom"
    unit = "python"
    exact_types = True
    foldable = False
    random = True
    """We cannot tell, so it is never merged with its twin."""

    @classmethod
    def of(cls, package: str, attrs: Mapping[str, Any], output_count: int) -> "PythonOp":
        for name, value in attrs.items():
            if not _is_plain(value):
                raise ShapeError(f"its attribute '{name}' takes only numbers, strings and lists")
        try:
            encoded = msgspec.msgpack.encode(attrs, order="sorted")
        except (OverflowError, UnicodeError) as error:
            raise ShapeError(f"an attribute cannot be stored ({error})") from error
        return cls(package, encoded, output_count)

    def apply(self, rule: Rule, inputs: Sequence[Value | None], **more: Any) -> Any:
        return rule([value and Operand(value) for value in inputs], more | self._attributes())

    def unmet(self, inputs: Sequence[Value | None]) -> list[str]:
        """The constraints that do not hold. With sizes that come at run time, a run asks again."""
        if not all(value.type.static for value in inputs if value):
            return []
        typed = [value and Value(value.name, value.type) for value in inputs]
        unmet = []
        for rule in type(self).declaration().constraints:
            try:
                with foreign(rule.what):
                    if not self.apply(rule, typed):
                        unmet.append(rule.what)
            except Undecidable:
                unmet.append(f"{rule.what} (a constraint cannot read values)")
            except ShapeError as error:
                unmet.append(str(error))
        return unmet

    def infer_dtype(self, *inputs: Value | None) -> list[str]:
        declared = type(self).declaration()
        dtypes = [value.dtype if value else None for value in inputs]
        try:
            if declared.dtype:
                given = self.apply(declared.dtype, inputs)
                each = given if isinstance(given, tuple | list) else [given] * self.output_count
                return [
                    canonical_dtype(t if isinstance(t, str) else np.dtype(t).name) for t in each
                ]
            types = declared.prototype.output_types(dtypes, self._attributes(), self.output_count)
        except (ValueError, Undecidable) as error:
            raise ShapeError(str(error) or "its type rule reads values") from error
        if None in types:
            port = port_at(declared.prototype.outputs, types.index(None))
            raise ShapeError(f"no input or attribute gives the type of its output '{port.name}'")
        return [dtype for dtype in types if dtype]

    def infer_shape(self, *inputs: Value | None) -> Shape | list[Shape]:
        rule = type(self).declaration().shape
        if rule is None:
            return broadcast((), *(value.shape for value in inputs if value))
        given = self.apply(rule, inputs)
        try:
            if any(isinstance(entry, tuple | list) for entry in given):
                return list(map(_shape, given))
            return _shape(given)
        except TypeError as error:
            raise ShapeError(f"its shape rule gave {given!r:.80}, which is no shape") from error

    def compute(self, *inputs: Array | None) -> list[Array]:
        declared = type(self).declaration()
        constants = [None if array is None else Literal(array) for array in inputs]
        values = [Value("", c.type, None, c) if c else None for c in constants]
        if unmet := self.unmet(values):
            raise ValueError(f"it requires that {' and '.join(unmet)}")
        expected = infer_types(self, values, self.output_count)
        # The kernel gets copies: the inputs lie in the arena, or are the model's weights.
        copies = [None if array is None else np.array(widen(array)) for array in inputs]
        results = declared.kernel(copies, self._attributes())
        results = results if isinstance(results, tuple | list) else [results]
        ports = declared.prototype.outputs
        most = len(expected) if ports[-1].arity == "variadic" else len(ports)
        if not len(expected) <= len(results) <= most:
            raise ValueError(f"its kernel gave {len(results)} outputs, not {len(expected)}")
        return [
            _checked(result, type, port_at(ports, index).name)
            for index, (result, type) in enumerate(zip(results, expected, strict=False))
        ]

    def _attributes(self) -> dict[str, Any]:
        given = msgspec.msgpack.decode(self.attrs)
        return {
            a.name: _attribute(a.type, given[a.name]) if a.name in given else a.default
            for a in type(self).declaration().prototype.attributes
        }


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | TensorAttribute | None)


def _attribute(kind: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_attribute(kind, entry) for entry in value)
    if kind.startswith("tensor"):
        return msgspec.convert(value, TensorAttribute).array.copy()
    return value


def _shape(dims: Sequence[Any]) -> Shape:
    return tuple(UNKNOWN if d is None or d is UNKNOWN else operator.index(d) for d in dims)


def _checked(result: Any, expected: TensorType, port: str) -> Array:
    if not isinstance(result, np.ndarray | np.generic):
        raise ValueError(f"its kernel gave {type(result).__name__} for '{port}', not a numpy array")
    array = np.asarray(result)
    known = array.dtype in NAME_OF_NUMPY_TYPE or array.dtype.kind == "U"
    given = TensorType(dtype_of(array) if known else str(array.dtype), array.shape)
    widened = expected.dtype in HALF_TYPES and given.dtype == "float32"
    fits = expected.shape == UNKNOWN_RANK or (
        array.ndim == len(expected.shape)
        and all(want in (-1, got) for want, got in zip(expected.shape, array.shape, strict=True))
    )
    if not fits or (given.dtype != expected.dtype and not widened):
        way_out = ". Cast the result with astype" if fits else ""
        raise ValueError(
            f"its kernel gave {given} for '{port}', where its rules say {expected}{way_out}"
        )
    return array


def amount(value: Any, what: str) -> float:
    """A cost or a size that a plug-in gave."""
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 <= value < 2**62:
        raise ShapeError(f"{what} gave {value!r:.80}, which is no amount")
    return float(value)
