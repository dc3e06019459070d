"""What no other runtime can vouch for: accuracy, distributions and refusals."""

import math

import numpy as np
import pytest

from engines.ir.constants import Literal
from engines.ir.graph import Value
from engines.ir.inference import KERNEL_ERRORS, infer_types
from engines.ir.op import run_kernel
from engines.ir.types import ShapeError
from engines.ops import activations, elementwise, indexing, movement, rearranging, sampling, scatter
from engines.ops.casts import BitCast, Cast
from engines.ops.generators import ConstantOfShape, Range
from engines.ops.logic import BitShift
from engines.ops.ordering import TopK
from engines.ops.packing import Pack, Unpack
from engines.ops.reductions import ArgMax, CumSum, ReduceSum
from engines.ops.views import Reshape, Squeeze
from tests.support import build

X = np.zeros((2, 3), np.float32)


def types_of(op, inputs):
    literals = [Literal(np.asarray(x)) for x in inputs]
    return infer_types(op, [Value("x", c.type, None, c) for c in literals], 1)


def run(op, *inputs):
    with np.errstate(all="ignore"):
        return run_kernel(op, [np.asarray(x) for x in inputs], [types_of(op, inputs)[0].dtype])[0]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 4e-7), (np.float64, 1e-15)])
def test_erf_is_accurate_to_its_type(dtype, tolerance):
    sizes = np.concatenate([np.linspace(0, 8, 20001), np.logspace(-30, 38, 500), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    expected = np.array([math.erf(number) for number in x])
    result = run(elementwise.Erf(), x)
    np.testing.assert_allclose(result, expected, rtol=tolerance)
    assert np.signbit(result[x == 0]).tolist() == [False, True]


def test_gelu_in_float64():
    x = np.linspace(-6, 6, 101)
    expected = [number / 2 * math.erfc(-number / math.sqrt(2)) for number in x]
    np.testing.assert_allclose(run(activations.Gelu(), x), expected, rtol=0, atol=2e-15)


@pytest.mark.parametrize(
    ("op", "inputs", "mean", "deviation"),
    [
        (sampling.RandomNormal(shape=(9999,), mean=3.0, scale=2.0, seed=1.0), (), 3, 2),
        (sampling.RandomUniform(shape=(9999,), low=-1.0, high=5.0, seed=1.0), (), 2, 3**0.5),
        (sampling.RandomNormalLike(seed=-2.5), (np.zeros(9999),), 0, 1),
        (sampling.RandomUniformLike(high=6.0, seed=1.0), (np.zeros(9999),), 3, 3**0.5),
        (sampling.Bernoulli(seed=1.0), (np.full(9999, 0.1),), 0.1, 0.3),
        (sampling.Multinomial(sample_size=9999, seed=1.0), ([[900, -np.inf, 900]],), 1, 1),
        (sampling.Dropout(seed=1.0), (np.ones(9999), 0.2, True), 1, 0.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_random_ops_follow_their_distribution_and_seed(op, inputs, mean, deviation):
    drawn = run(op, *inputs)
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=0.05)
    assert np.array_equal(drawn, run(op, *inputs))
    assert not np.array_equal(drawn, run(op.__replace__(seed=7.0), *inputs))
    unseeded = op.__replace__(seed=None)
    assert not np.array_equal(run(unseeded, *inputs), run(unseeded, *inputs))


def test_a_seeded_op_draws_afresh_in_each_trip_and_alike_in_each_run():
    built = build("""<ir_version: 10, opset_import: ["": 21]>
        noisy (int64 trips, float[1] x) => (float[n, 1] noise) {
            noise = Loop(trips, "") <body = trip (int64 i, bool go) => (bool on, float[1] drawn) {
                on = Identity(go)
                drawn = RandomNormalLike <seed = 3.0> (x)
            }>
        }""")
    inputs = {"trips": np.array(4), "x": X[0, :1]}
    noise = built.run(inputs)["noise"]
    assert len(np.unique(noise)) == 4
    assert np.array_equal(built.run(inputs)["noise"], noise)


@pytest.mark.parametrize("coding", [{"bits": 3}, {"radix": 3, "group_size": 39}])
@pytest.mark.parametrize("shape", [(50, 2), (0, 2), (5, 0)])
def test_unpack_undoes_pack(coding, shape):
    codes = np.random.default_rng(0).integers(0, 3, shape, np.uint8)
    words = run(Pack(axis=0, output_type=12, **coding), codes)
    assert np.array_equal(run(Unpack(axis=0, **coding), words, shape[0]), codes)


def test_reshape_decides_its_free_size_beside_an_empty_copied_one():
    assert run(Reshape(), np.zeros((0, 3, 4)), [0, -1]).shape == (0, 12)


BAD_ATTRIBUTES = [
    (activations.Gelu("fast"), (X,), "none, tanh"),
    (BitShift("UP"), (1, 1), "LEFT, RIGHT"),
    (Cast("float8_e8m0fnu", round_mode="even"), (X,), "up, down, nearest"),
    (BitCast("int8"), (X,), "32 bits"),
    (movement.Pad("mirror"), (X, [0] * 4), "constant, reflect"),
    (scatter.ScatterND("sum"), (X, [[0]], X[:1]), "none, add"),
    (rearranging.DepthToSpace(0), (X[None, None],), "positive"),
    (Pack(bits=2, radix=3), (np.uint8([1]),), "either bits"),
]
BAD_SHAPES = [
    (elementwise.Add(), (X, X.T), "do not broadcast"),
    (Reshape(), (X, [4, 4]), "do not fill"),
    (Reshape(), (X, [4, -1]), "do not fill"),
    (Reshape(), (X, [-2, 3]), "negative"),
    (Squeeze(), (X, [0]), "size 1"),
    (movement.Transpose((0, 0)), (X,), "each of the 2 axes"),
    (movement.Concat(0), (X, X.T), "other sizes"),
    (movement.Split(output_count=2), (X, [1, 2]), "add up"),
    (movement.Split(axis=1, output_count=2), (X,), "equal parts"),
    (movement.Slice(), (X, [0], [1], [0], [0]), "step"),
    (movement.Slice(), (X, [0, 0], [1, 1], [1, -1]), "repeat"),
    (movement.Expand(), (X, [-1, 3]), "negative"),
    (movement.Tile(), (X, [2]), "repeats"),
    (movement.Pad(), (X, [0, 0, -3, 0]), "crop more"),
    (movement.Pad("edge"), (X[:0], [1, 0, 0, 0]), "empty axis"),
    (indexing.Gather(), (X, [-3]), "outside"),
    (indexing.GatherElements(), (X, [[0] * 4]), "overrun"),
    (indexing.GatherND(), (X, [0, 0, 0]), "too long"),
    (scatter.ScatterND(), (X, [[0]], X[:1, :1]), "updates"),
    (rearranging.SpaceToDepth(2), (X[None, None],), "multiple of 2"),
    (ReduceSum(), (X, [2]), "axis 2"),
    (ArgMax(), (X[:0],), "empty"),
    (CumSum(), (X, 2), "axis 2"),
    (TopK(), (X, [4]), "between 0"),
    (Range(), (0, 5, 0), "never lead"),
    (ConstantOfShape(), ([-1],), "negative"),
]
BAD_VALUES = [
    (elementwise.Div(), ([1], [0])),
    (elementwise.Mod(), ([1], [0])),
    (indexing.Gather(1), (X, [3])),
    (indexing.GatherElements(), (X, [[2]])),
    (indexing.GatherND(), (X, [0, -4])),
    (scatter.ScatterElements(), (X, [[2]], X[:1, :1])),
    (scatter.ScatterND("add"), (X, [[-3]], X[:1])),
    (scatter.TensorScatter(axis=1), (X, X[:, :2], [0, 2])),
    (scatter.TensorScatter(axis=1), (X, X[:, :2], [0, -1])),
    (rearranging.ReverseSequence(), (X, [1, 1, 3])),
    (Cast("float32"), (np.array(["one"], object),)),
]


@pytest.mark.parametrize(
    ("op", "inputs", "words"), BAD_ATTRIBUTES + BAD_SHAPES, ids=lambda v: type(v).__name__
)
def test_the_rule_refuses_with_a_reason(op, inputs, words):
    with pytest.raises(ShapeError, match=words):
        types_of(op, inputs)


@pytest.mark.parametrize(
    ("op", "inputs"), [row[:2] for row in BAD_SHAPES] + BAD_VALUES, ids=lambda v: type(v).__name__
)
def test_the_kernel_refuses_what_comes_at_run_time(op, inputs):
    with pytest.raises(KERNEL_ERRORS):
        op.compute(*map(np.asarray, inputs))
