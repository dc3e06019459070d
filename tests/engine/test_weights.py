"""However a device holds a weight, it has the values that its recipe describes."""

import numpy as np
import pytest

from engines.ir.constants import BlobRange, Literal, Recipe
from engines.ir.types import TensorType
from engines.ops.movement import Concat, Transpose
from engines.ops.narrowing import SaturatingCast
from engines.simulator.weights import Weight, load_weights
from schemas.problems import InvalidModel


def unaligned(*shape):
    values = np.random.default_rng(shape).normal(size=shape).astype(np.float32)
    values.flat[:4] = [1e-6, -0.0, -1e-9, 1e6][: values.size]
    return BlobRange(TensorType("float32", shape), "", 1, memoryview(b" " + values.tobytes()))


def joined(shape, axis, *parts):
    return Recipe(TensorType("float32", shape), Concat(axis), parts)


def load(constant, wide=False, tables=()):
    return load_weights({Weight(0, wide): constant}, set(tables))[Weight(0, wide)]


WEIGHTS = {
    "scalar": unaligned(),
    "empty": unaligned(0, 256),
    "padded": unaligned(300, 256),
    "joined": joined((300, 512), -1, unaligned(300, 500), unaligned(300, 0), unaligned(300, 12)),
    "stacked": joined((5, 3), 0, unaligned(2, 3), Literal(np.ones((3, 3), np.float32))),
    "transposed": Recipe(TensorType("float32", (512, 300)), Transpose(), [unaligned(300, 512)]),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_weight_is_aligned_and_read_only(name):
    held = load(WEIGHTS[name])
    assert held.flags.aligned and not held.flags.writeable
    np.testing.assert_array_equal(held, WEIGHTS[name].evaluate(), strict=True)


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("to", ["float16", "bfloat16"])
def test_a_narrowed_weight_is_rounded_even_if_it_is_held_wide(name, to):
    source = WEIGHTS[name]
    narrowed = Recipe(source.type._replace(dtype=to), SaturatingCast(to), [source])
    expected = narrowed.evaluate()
    assert load(narrowed).tobytes() == expected.tobytes()
    assert load(narrowed, wide=True).tobytes() == expected.astype(np.float32).tobytes()


def test_a_table_stays_in_its_blob():
    table = WEIGHTS["padded"]
    assert np.shares_memory(load(table, tables=[0]), np.frombuffer(table.blob, np.uint8))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_join_that_is_not_as_declared_is_refused(axis):
    with pytest.raises(InvalidModel):
        load(joined((4, 6), axis, unaligned(1, 3), unaligned(1, 3)))
