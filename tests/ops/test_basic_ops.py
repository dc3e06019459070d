"""Each case must match ONNX Runtime, however much of its inputs the compile is told."""

from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from engines.catalog.snapshot import NEWEST_OPSET
from engines.ir.dtypes import FLOAT_TYPES, HALF_TYPES, INTEGER_TYPES, dtype_of
from engines.ops.casts import convert
from tests.ops.basic_cases import CASES, b, case, f
from tests.support import assert_same, build, run_ort, toolchain

SIZED_BY_VALUES = ("NonZero", "Compress", "Unique")
ORACLE_TYPES = ("float32", "int64")


class Variant:
    """A model of one case, whose inputs are put together one at a time."""

    def __init__(self, case):
        self.case = case
        self.nodes, self.constants, self.feeds = [], [], {}

    def fed(self, array):
        name = f"fed{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        return name

    def constant(self, array):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def apply(self, op, *inputs):
        name = f"made{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name]))
        return name

    def of_unknown_size(self, array, axis):
        """Gathering every position, by indices whose number comes at run time."""
        every = self.apply("Reshape", self.fed(np.arange(array.shape[axis])), self.fed([-1]))
        name = self.apply("Gather", self.fed(array), every)
        self.nodes[-1].attribute.append(helper.make_attribute("axis", axis))
        return name

    def of_unknown_rank(self, array):
        shape = self.of_unknown_size(np.array(array.shape, np.int64), 0)
        return self.apply("Reshape", self.fed(array), shape)

    def model(self, name_input):
        case = self.case
        inputs = ["" if x is None else name_input(self, i, x) for i, x in enumerate(case.inputs)]
        outputs = [f"y{index}" for index in range(case.outputs)]
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        nodes = [*self.nodes, helper.make_node(case.op, inputs, outputs, **case.attributes)]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, case.op, ports, results, self.constants)
        opsets = [helper.make_opsetid("", case.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def all_fed(variant, index, array):
    return variant.fed(array)


def all_constant(variant, index, array):
    return variant.constant(array)


def first_fed(variant, index, array):
    return variant.constant(array) if index else variant.fed(array)


def unknown_ranks(variant, index, array):
    return variant.of_unknown_rank(array) if array.size else variant.fed(array)


def unknown_size(position, axis):
    return lambda variant, index, array: (
        variant.of_unknown_size(array, axis) if index == position else variant.constant(array)
    )


def check(case, name_input, expected):
    variant = Variant(case)
    built = build(variant.model(name_input))
    half = any(array.dtype == np.float16 for array in expected.values())
    assert_same(built.run(variant.feeds), expected, rtol=2e-3 if half else 1e-5)
    for port in built.summary.outputs:
        if port.shape is not None:
            dims = zip(port.shape, expected[port.name].shape, strict=True)
            assert all(declared in (None, actual) for declared, actual in dims)
    return built.summary.outputs


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnx_runtime(case):
    variant = Variant(case)
    expected = run_ort(variant.model(all_fed), variant.feeds)

    check(case, unknown_ranks, expected)
    for port in check(case, all_fed, expected):
        assert port.shape is not None, "fed values must leave the rank known"
    for port in check(case, all_constant, expected):
        assert None not in port.shape or case.op in SIZED_BY_VALUES
    for port in check(case, first_fed, expected) if len(case.inputs) > 1 else ():
        assert None not in port.shape or case.op in (*SIZED_BY_VALUES, "Range")
    for position, array in enumerate(case.inputs):
        for axis in range(0 if array is None else array.ndim):
            check(case, unknown_size(position, axis), expected)


def typical_cases():
    """For each op that has one, its first case on a matrix that is valid at the newest opset."""
    found = {}
    for each in CASES:
        first = each.inputs[each.op == "Where"]
        known = toolchain().catalog.resolve(each.op, None).schema.attributes.keys()
        modern = each.attributes.keys() <= known and each.op not in ("Scatter", "OneHot")
        if modern and first.ndim > 1 and first.size:
            found.setdefault(each.op, each)
    return list(found.values())


def run_retyped(case, retype):
    """At the newest opset, with each input of the op's main type made by `retype`."""
    ports = toolchain().catalog.resolve(case.op, None).prototype.inputs
    main = ports[case.op == "Where"].type
    inputs = [
        retype(x) if x is not None and ports[min(i, len(ports) - 1)].type == main else x
        for i, x in enumerate(case.inputs)
    ]
    variant = Variant(replace(case, inputs=inputs, opset=NEWEST_OPSET))
    return build(variant.model(all_fed)).run(variant.feeds)


@pytest.mark.parametrize("case", typical_cases(), ids=str)
def test_every_numeric_type_agrees_with_a_common_one(case):
    prototype = toolchain().catalog.resolve(case.op, None).prototype
    allowed = prototype.types[prototype.inputs[case.op == "Where"].type]
    for dtype in sorted((FLOAT_TYPES | INTEGER_TYPES) & set(allowed)):
        oracle = ORACLE_TYPES[dtype in INTEGER_TYPES]

        def narrow(x, dtype=dtype):
            return convert(np.arange(x.size).reshape(x.shape) % 3 + 1, dtype)

        actual = run_retyped(case, narrow)
        expected = run_retyped(case, lambda x, oracle=oracle: convert(narrow(x), oracle))
        rounded = {name: convert(y, dtype_of(actual[name])) for name, y in expected.items()}
        assert_same(actual, rounded, rtol=1e-2 if dtype in HALF_TYPES else 1e-5)


@pytest.mark.parametrize(
    "case",
    [
        case("Clip", f(3, 700, 70), None, np.float32(0.5)),
        case("Pow", f(3, 700, 70), np.float32([2, 3, 4]).reshape(3, 1, 1)),
        case("PRelu", f(3, 700, 70), np.float32([0.1, 0, 2]).reshape(3, 1, 1)),
        case("Where", b(70), f(700, 1), f(3, 1, 1)),
        case("Cast", f(3, 700, 70), to=onnx.TensorProto.INT32),
        case("Gelu", f(3, 700, 70)),
        case("TopK", f(3, 20000), [50], outputs=2),
    ],
    ids=str,
)
def test_tensors_larger_than_a_block(case):
    variant = Variant(case)
    check(case, all_fed, run_ort(variant.model(all_fed), variant.feeds))


@pytest.mark.parametrize("delta", [0.1, 0.2, 0.3, 0.7])
def test_a_float_range_ends_where_onnx_runtime_ends_it(delta):
    for start, steps in product([0.0, 0.1, -0.3, 1.7], range(1, 9)):
        bounds = case("Range", *np.float32([start, start + steps * delta, delta]))
        variant = Variant(bounds)
        check(bounds, all_constant, run_ort(variant.model(all_fed), variant.feeds))
