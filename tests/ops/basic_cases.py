"""Single nodes that ONNX's node tests miss: old opsets, edge shapes and special values."""

from dataclasses import dataclass

import numpy as np

RNG = np.random.default_rng(0)
INT_MAX = np.iinfo(np.int64).max
SPECIAL = np.float32([0, -0.0, 1e-20, -1e-20, 0.5, -2.5, 30, -30, 200, -200, np.nan])


@dataclass
class Case:
    op: str
    inputs: tuple
    opset: int
    outputs: int
    attributes: dict

    def __str__(self):
        return f"{self.op}-{self.opset}"


def case(op, *inputs, opset=21, outputs=1, **attributes):
    """Python ints and their lists are int64; None is an absent input."""
    arrays = tuple(
        None if x is None else np.asarray(x, np.int64 if x is NONE else None) for x in inputs
    )
    return Case(op, arrays, opset, outputs, attributes)


NONE = []
"""An empty list of int64."""


def f(*shape, dtype=np.float32):
    return np.asarray(RNG.standard_normal(shape) * 2, dtype)


def i(*shape, low=-9, high=10, dtype=np.int64):
    return np.asarray(RNG.integers(low, high, shape), dtype)


def b(*shape):
    return np.asarray(f(*shape) > 0)


def s(*shape):
    return i(*shape, low=0, high=4).astype(str).astype(object)


def arithmetic():
    unary = """Neg Abs Floor Ceil Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh
        Cosh Asinh Acosh Atanh Relu LeakyRelu Sigmoid Tanh HardSigmoid HardSwish Gelu Elu Selu
        Softplus Softsign Mish ThresholdedRelu IsNaN IsInf Clip Identity Celu Shrink Sign"""
    for name in unary.split():
        yield from (
            case(name, x)
            for x in (f(), f(2, 0), f(3, 5), f(7, dtype=np.float16))[: 3 + (name != "Celu")]
        )
        yield case(name, SPECIAL[:-1] if name in ("Celu", "Shrink", "Sign") else SPECIAL)
    binary = "Add Sub Mul Div Pow Min Max Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual"
    for name in binary.split():
        yield case(name, f(), f())
        yield case(name, f(3, 1, 4), f(2, 1))
        yield case(name, f(0, 1), f(3))
        yield case(name, SPECIAL[:, None], SPECIAL)
    for dtype in (np.int8, np.int32, np.int64):
        a, divisor = i(6, 1, dtype=dtype), np.array([-4, -1, 1, 3], dtype)
        yield from (case("Div", a, divisor), case("Mod", a, divisor))
        yield case("Mod", a, divisor, fmod=1)
        yield from (
            case(name, np.full(2, np.iinfo(dtype).max, dtype), dtype(3)) for name in ("Add", "Mul")
        )
    yield case("Div", [INT_MAX, 1 - INT_MAX], 3)
    yield case("Div", np.uint8([255, 7]), np.uint8(2))
    yield case("Mod", f(5), f(5), fmod=1)
    for exponent in (np.float32(2), np.float32([3]), np.float32([[[2]]]), np.float32(-0.5), [1, 5]):
        yield case("Pow", f(3, 2), exponent)
    yield case("Pow", np.int32([[-2], [-1], [1], [3]]), [-3, -2, 0, 1, 4])
    yield case("Pow", [4, 9, 10], np.float32(0.5))
    yield case("Sum", f(2), f(3, 1), f(), opset=8)
    yield case("Mean", f(2), opset=8)
    yield case("Relu", i(9, dtype=np.int32))
    yield from (case("LeakyRelu", f(9), alpha=alpha) for alpha in (0.0, -0.5, 2.0))
    yield from (
        case("PRelu", f(2, 3, 4), slope, opset=7) for slope in (f(3, 1), np.float32([0.25]))
    )
    yield case("Gelu", f(99), approximate="tanh")
    yield case("Clip", f(9), opset=7, min=-1.0)
    yield case("Clip", f(9), opset=10, min=-1.0, max=0.5)
    yield case("Clip", f(9), None, np.float32(0.5), opset=11)
    yield case("Clip", i(9), 3, -3)
    yield case("Equal", s(3, 1), s(4))
    yield case("Where", b(2, 1, 1), f(3, 1), f(4), opset=9)
    yield case("Where", b(4), s(4), s())
    yield case("BitShift", np.uint8([[1], [200]]), np.uint8([0, 3, 7]), direction="LEFT", opset=11)


def casts():
    numbers = np.float32([0, -0.0, 0.4, 1.5, 2.5, 99.9, 126])
    for to in (2, 3, 5, 6, 7, 9, 10, 11, 13):
        yield from (
            case("Cast", x, to=to, opset=9) for x in (numbers, b(), i(4, low=-300, high=300))
        )
    yield case("Cast", np.float32([np.nan, -np.inf, -1.75]), to=9)
    yield case("Cast", np.float32([np.nan, np.inf, -np.inf, 0.1, 3, 1e20, -1e-7]), to=8)
    yield from (case("Cast", x, to=8) for x in (i(2, 2), b(3), f()))
    yield case("Cast", np.array(["1e-5", "-INF", "nan", "7"], object), to=1)
    yield case("Cast", np.array([str(INT_MAX), "-7", "100.5"], object), to=7)
    yield case("CastLike", f(2, 3), i(5))


def reductions():
    for name in (
        "Sum",
        "Mean",
        "Max",
        "Min",
        "Prod",
        "L1",
        "L2",
        "SumSquare",
        "LogSum",
        "LogSumExp",
    ):
        name = f"Reduce{name}"
        yield case(name, f(2, 3, 4), opset=7, axes=[0, 2])
        yield case(name, f(2, 3, 4), opset=11, axes=[-1], keepdims=0)
        yield case(name, f(2, 3), opset=12, keepdims=0)
        yield case(name, f())
        yield case(name, f(2, 1, 4), [2, 0])
        yield case(name, f(2, 3, 4), [-2], keepdims=0)
        yield case(name, f(2, 3), NONE)
        yield case(name, f(2, 3), NONE, noop_with_empty_axes=1)
        yield case(name, f(2, 0, 4), [1])
        yield case(name, f(2, 0, 4), [2], keepdims=0)
        if "Log" not in name:
            yield case(name, i(4, 3, dtype=np.int32), [1])
    yield case("ReduceLogSumExp", np.float32([[1000, 999], [-np.inf, 0]]), [1])
    yield case("ReduceMax", b(3, 2), [1])
    for name in ("ArgMax", "ArgMin"):
        yield case(name, f(2, 3), opset=7)
        yield case(name, f(0, 3), axis=-1, keepdims=0)
        yield case(name, i(9, low=0, high=2, dtype=np.int32), keepdims=0, select_last_index=1)
    for exclusive in (0, 1):
        yield case("CumSum", i(3, 4), -1, exclusive=exclusive, reverse=1, opset=11)
        yield case("CumSum", f(0, 4), 0, exclusive=exclusive)
        yield case("CumSum", f(1, 4), np.int32([0]), exclusive=exclusive)
    yield case("Det", f(2, 3, 3), opset=11)


def views():
    yield case("Reshape", f(2, 3, 4), [0, -1], opset=7)
    yield case("Reshape", f(1, 1), NONE)
    yield case("Reshape", f(0, 3), [3, 0], allowzero=1)
    yield case("Reshape", f(0, 3), [-1, 3])
    yield from (case("Flatten", f(2, 3, 4), axis=axis, opset=11) for axis in (-3, -1, 0, 3))
    yield case("Flatten", f(), axis=0)
    yield case("Squeeze", f(1, 3, 1), opset=7)
    yield case("Squeeze", f(1, 3, 1), axes=[-1], opset=11)
    yield case("Squeeze", f(1, 3, 1), [2, 0])
    yield case("Unsqueeze", f(), axes=[0], opset=7)
    yield case("Unsqueeze", s(2, 3), [-1, 1])
    yield case("Dropout", f(3), opset=7, ratio=0.3)
    yield case("Dropout", f(3), opset=10)
    yield case("Dropout", f(3), np.float32(0.3), False, outputs=2, opset=12)
    yield case("Dropout", f(3), np.float32(0), True, outputs=2)


def moves():
    yield from (case("Transpose", x) for x in (f(), s(2, 3), f(2, 0, 3)))
    yield case("Transpose", f(2, 3, 4), perm=[1, 2, 0], opset=7)
    yield case("Concat", f(2, 0), f(2, 3), f(2, 1), axis=-1, opset=11)
    yield case("Concat", s(2), s(1), axis=0, opset=7)
    yield case("Split", f(2, 6), axis=1, outputs=3, opset=7)
    yield case("Split", f(2, 6), axis=-1, split=[1, 0, 5], outputs=3, opset=11)
    yield case("Split", s(5), [2, 3], outputs=2, opset=13)
    yield case("Split", f(7, 2), num_outputs=3, outputs=3)
    yield case("Slice", f(4, 5), starts=[1, -3], ends=[1000, -1], opset=7)
    yield case("Slice", f(4, 5), starts=[1], ends=[3], axes=[1], opset=9)
    yield case("Slice", s(4, 5), np.int32([1]), np.int32([3]), None, np.int32([2]), opset=10)
    yield case("Slice", f(0, 5), [-1], [-INT_MAX], [0], [-1])
    for start in (-99, -2, 0, 3, 99):
        for end in (-INT_MAX - 1, -2, 0, 4, 99):
            yield from (case("Slice", f(2, 5), [start], [end], [-1], [step]) for step in (2, -1))
    yield case("Expand", f(3, 1), [2, 1, 4], opset=8)
    yield from (
        case("Expand", x, shape) for x, shape in [(f(), NONE), (f(1, 2), [0, 1]), (s(2, 3), [1])]
    )
    yield from (
        case("Tile", x, [2, n], opset=7) for x, n in [(f(2, 3), 0), (i(1, 3), 2), (f(0, 1), 3)]
    )
    for mode in ("constant", "reflect", "edge"):
        yield case("Pad", f(3, 4), pads=[1, 2, 0, 1], mode=mode, value=1.5, opset=7)
        yield case("Pad", i(3, 5), [1, -1, -1, 2], mode=mode, opset=11)
    yield case("Pad", f(3, 4), [2, 5], None, [-1], mode="wrap")
    yield case("Pad", f(0, 2), [1, 0, 1, 1], np.float32(7))
    yield case("Pad", f(3, 2), [-1, 0, -2, 0])
    for mode in ("DCR", "CRD"):
        yield case("DepthToSpace", f(2, 8, 2, 3), blocksize=2, mode=mode, opset=11)
    yield case("DepthToSpace", f(1, 18, 2, 1), blocksize=3, opset=7)
    yield case("SpaceToDepth", f(2, 3, 4, 6), blocksize=2, opset=7)
    yield case("CenterCropPad", f(6, 2, 3), [6, 3], axes=[-1, 0])
    yield case("ReverseSequence", f(4, 3, 2), [4, 1, 2], opset=10)
    yield case("ReverseSequence", s(2, 3), [3, 2], batch_axis=0, time_axis=1)
    yield from (case("Trilu", f(2, 3, 4), k, upper=upper) for k in (-1, 9) for upper in (0, 1))
    yield case("Trilu", b(0, 3))


def indexed():
    for axis in (0, -1):
        yield from (case("Gather", f(3, 4), index, axis=axis) for index in (-1, [[0], [2]], NONE))
    yield case("Gather", s(3), 1, opset=7)
    yield case("GatherElements", f(3, 4), i(2, 6, low=-4, high=4), axis=-1, opset=11)
    yield case("GatherND", f(3, 4), [-1, 2], opset=11)
    yield case("GatherND", f(3, 4), i(0, 1))
    yield case("GatherND", f(2, 3, 4, 2), i(2, 3, 5, 1, low=-4, high=4), batch_dims=2, opset=12)
    yield case("Scatter", f(3, 4), [[1, 2]], f(1, 2), opset=9)
    yield case("ScatterND", s(3, 2), [[-1], [0]], s(2, 2), opset=11)
    yield case("ScatterND", f(3, 2), [1, 1], f())
    for reduction in ("add", "mul", "max", "min"):
        index = i(2, 5, low=-3, high=3)
        yield case("ScatterElements", f(2, 3), index, f(2, 5), axis=1, reduction=reduction)
        yield case("ScatterND", i(3, 2), [[1], [-2], [0]], i(3, 2), reduction=reduction)
    yield from (case("NonZero", x, opset=9) for x in (b(3, 4), f(0, 2), SPECIAL, np.float32(2)))
    yield case("Compress", f(3, 4), b(3), axis=-1, opset=11)
    yield case("Compress", s(3, 2), b(5), opset=9)
    yield case("OneHot", [[1, -1, 7, -9]], 4, np.float32([2, 5]), axis=1, opset=11)
    yield case("OneHot", np.float32([1.5, 0]), np.float32([3.5]), np.float32([0, 1]), opset=9)
    yield case("TopK", f(3, 5), k=2, outputs=2, opset=7)
    yield case("TopK", f(5, 3), [5], axis=0, outputs=2, opset=10)
    for largest in (0, 1):
        yield from (
            case("TopK", i(4, 9, low=0, high=4), [k], largest=largest, outputs=2) for k in (0, 3)
        )
        yield case("TopK", [-INT_MAX - 1, 0, INT_MAX], [2], largest=largest, outputs=2)
    for ordered in (0, 1):
        yield case("Unique", s(3, 3), sorted=ordered, outputs=4, opset=11)
        yield case("Unique", i(2, 9, low=-1, high=1), axis=-1, sorted=ordered, outputs=4)
    yield case("Unique", f(0), outputs=4)


def generated():
    yield from (case(name, x, opset=7) for name in ("Shape", "Size") for x in (f(), f(2, 0, 3)))
    yield from (case("Shape", f(2, 3, 4), start=a, end=z) for a, z in [(-9, -1), (2, 1), (1, 9)])
    yield from (case("ConstantOfShape", shape, opset=9) for shape in ([2, 3], [0], NONE))
    for bounds in [(0, 7, 2), (5, -3, -3), (3, 3, 1), (0, 5, -1), (0.1, 1.0, 0.3), (0.0, 1.0, 0.1)]:
        dtypes = (np.float32, np.float64) if isinstance(bounds[0], float) else (np.int32, np.int64)
        yield from (case("Range", *map(dtype, bounds), opset=11) for dtype in dtypes)
    yield case("EyeLike", f(3, 4), k=-1, dtype=7, opset=9)
    yield case("EyeLike", i(2, 2), k=5)


FAMILIES = (arithmetic, casts, reductions, views, moves, indexed, generated)
CASES = [found for family in FAMILIES for found in family()]
