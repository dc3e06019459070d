"""Tensors as JSON."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from schemas.base import Digest, Schema
from schemas.problems import suggest

DTYPE_NAMES = (
    "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16",
    "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8_e4m3fn",
    "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn",
    "float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn",
)  # fmt: skip
"""In the order of ONNX's type numbers, which start at 1."""

_ALIASES = {
    "float": "float32", "fp32": "float32", "half": "float16", "fp16": "float16",
    "double": "float64", "fp64": "float64", "bf16": "bfloat16",
}  # fmt: skip


def canonical_dtype(name: str) -> str:
    """The numpy name of a type, however it is commonly written."""
    lowered = name.strip().lower()
    canonical = _ALIASES.get(lowered, lowered)
    if canonical not in DTYPE_NAMES:
        raise ValueError(f"there is no type '{name}'.{suggest(name, DTYPE_NAMES)}")
    return canonical


DTypeName = Annotated[str, AfterValidator(canonical_dtype)]
Size = Annotated[int, Field(ge=0, lt=2**63)]
MAX_ARRAY_RANK = 64
"""numpy's own limit."""
Sizes = Annotated[list[Size], Field(max_length=MAX_ARRAY_RANK)]


class Tensor(Schema):
    """Row-major values, given as exactly one of `data`, `base64` and `blob`."""

    dtype: DTypeName
    shape: Sizes
    data: Any = None
    """Flat or nested; "nan", "inf" and "-inf" are strings."""
    base64: str | None = None
    """Little-endian bytes."""
    blob: Digest | None = None
    offset: Size = 0
    """Where the values start in `blob`, in bytes."""

    @model_validator(mode="after")
    def _check_values_are_given_once(self) -> Self:
        if self._value_forms() != 1:
            raise ValueError("give the values as exactly one of 'data', 'base64' and 'blob'")
        return self

    def _value_forms(self) -> int:
        return sum(form is not None for form in (self.data, self.base64, self.blob))
