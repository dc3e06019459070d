"""The inputs of a verification: the user's, and seeded ones for the rest."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from engines.ir.codec import decode_tensor
from engines.ir.constants import Blobs
from engines.ir.dtypes import FLOAT_TYPES, NUMPY_TYPES, Array
from engines.model.program import Gear, PortRecord, Program
from schemas.problems import Fault, InvalidInputs
from schemas.tensors import Tensor


class Sample(NamedTuple):
    inputs: dict[str, Array]
    seeded: list[str]


def make_sample(
    program: Program, inputs: Mapping[str, Array], seed: int, *, positive: bool = False
) -> Sample:
    """`positive` draws suit logarithms, roots and divisors."""

    def fits(gear: Gear) -> bool:
        return all(inputs[p.name].shape == p.shape for p in gear.inputs if p.name in inputs)

    largest = program.gears[program.largest_gear]
    gear = next(filter(fits, [largest, *program.gears]), largest)
    generator = np.random.default_rng(seed)
    drawn = {
        port.name: _draw(port, generator, positive)
        for port in gear.inputs
        if port.name not in inputs and port.default is None and port.dtype in NUMPY_TYPES
    }
    return Sample({**inputs, **drawn}, list(drawn))


def decode_inputs(given: Mapping[str, Tensor], blobs: Blobs) -> dict[str, Array]:
    inputs, faults = {}, []
    for name, tensor in given.items():
        try:
            inputs[name] = decode_tensor(tensor, blobs)
        except ValueError as error:
            message = f"Input '{name}': {str(error).rstrip('.')}."
            faults.append(Fault(code="invalid_tensor", message=message))
    if faults:
        raise InvalidInputs(*faults)
    return inputs


def _draw(port: PortRecord, generator: np.random.Generator, positive: bool) -> Array:
    """Wide integers are 0 or 1, which is valid as a token, an index and a mask alike."""
    values: Array
    if port.dtype in FLOAT_TYPES or port.dtype.startswith("complex"):
        values = (
            generator.uniform(0.1, 0.9, port.shape)
            if positive
            else generator.normal(size=port.shape)
        )
    elif port.dtype in ("int8", "uint8"):
        values = generator.integers(int(positive), 256, port.shape)
    else:
        values = generator.integers(int(positive), 2, port.shape)
    values = np.asarray(values)
    return (values.astype(str) if port.dtype == "string" else values).astype(
        NUMPY_TYPES[port.dtype]
    )
