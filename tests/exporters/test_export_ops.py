"""Every op class has a way into ONNX."""

import numpy as np
import onnx
import pytest

from engines.catalog.snapshot import NEWEST_OPSET
from engines.exporters.operators import onnx_prototype
from engines.exporters.sketch import NotExportable
from engines.exporters.spellings import SPELLINGS
from engines.ops import builtin_ops
from engines.ops.control import Control
from tests.exporters.exporting import export
from tests.ops import (
    basic_cases,
    test_network_ops,
    test_quantized_ops,
    test_resampling_ops,
    test_transformer_ops,
)
from tests.ops.single_node import Case, assert_one_step_apart, const, real, whole
from tests.support import assert_same, build, run_ort

NEVER_A_STEP = {"Densify", "EarlyLayerNormalization"}
"""A constant's recipe, and a class that the importer replaces."""
LOST_BY_ONNX = ["tf_half_pixel_for_nn", "Opset 10's Resize needs constant scales"]


@pytest.mark.parametrize("kind", builtin_ops(), ids=lambda kind: kind.__name__)
def test_a_class_is_spelled_out_or_means_what_its_name_means_today(kind):
    if kind in SPELLINGS or issubclass(kind, Control) or kind.__name__ in NEVER_A_STEP:
        return
    if not kind.opsets:
        (parent,) = kind.__bases__
        assert (kind.op_name, kind.compute) == (parent.op_name, parent.compute)
    else:
        assert NEWEST_OPSET in kind.opsets
        assert "::" in kind.op_name or onnx_prototype(kind.op_name, NEWEST_OPSET)


def cases():
    """What the ops' own tests check against ONNX Runtime, but for those that must be refused."""
    for module in test_network_ops, test_quantized_ops, test_resampling_ops, test_transformer_ops:
        for test in vars(module).values():
            for mark in getattr(test, "pytestmark", ()):
                yield from mark.args[1] if mark.args[0] == "case" else ()
    yield Case("GroupNormalization", real(2, 4, 3), real(2), real(2), num_groups=2, opset=18)
    for zeros in whole(4), const([7] * 4, "uint8"):
        yield Case(
            "ConvInteger",
            whole(1, 4, 5, 5),
            whole(4, 2, 3, 3),
            whole(),
            zeros,
            group=2,
            pads=[1] * 4,
        )
    yield Case("Gemm", real(2, 4, 3), real(5, 4), real(5), transA=1, transB=1, beta=0.5, opset=29)


def check(model, feeds, tolerance):
    built = build(model)
    try:
        exported = export(built)
    except NotExportable as refusal:
        assert any(words in str(refusal) for words in LOST_BY_ONNX)
        return
    actual, expected = run_ort(exported, feeds), built.run(feeds)
    if tolerance == 1:
        assert_one_step_apart(actual, expected)
    else:
        assert_same(actual, expected, tolerance, tolerance)


@pytest.mark.parametrize("case", list(cases()), ids=str)
def test_the_export_of_a_node_gives_our_results(case):
    check(*case.model(), case.tolerance)


def old_forms():
    """One case of each op at each opset that is older than the exports'."""
    return {str(case): case for case in basic_cases.CASES if case.opset < 18}.values()


@pytest.mark.parametrize("old", old_forms(), ids=str)
def test_an_old_form_keeps_its_meaning(old):
    case = Case(old.op, *old.inputs, outputs=old.outputs, opset=old.opset, **old.attributes)
    model, feeds = case.model()
    built = build(model)
    # ONNX Runtime lacks kernels for some of these types, so the export is compiled again.
    assert_same(build(export(built)).run(feeds), built.run(feeds))


def test_a_batched_scan_becomes_two_scans():
    built = build("""<ir_version: 3, opset_import: ["": 8]>
        sums (float[2, 2] start, float[2, 3, 2] x) => (float[2, 2] last, float[2, 3, 2] all) {
            last, all = Scan("", start, x) <num_scan_inputs = 1, directions = [1], body = step
                (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                    next = Add(sum, row)
                    out = Neg(next)
                }>
        }""")
    feeds = {"start": real(2, 2), "x": real(2, 3, 2)}
    assert_same(run_ort(export(built), feeds), built.run(feeds))


def test_ops_of_the_host_keep_their_domain():
    built = build("""<ir_version: 9, opset_import: ["": 13, "ai.onnx.ml": 2]>
        tail (float[2] x) => (float[4] y) {
            signs = ai.onnx.ml.Binarizer <threshold = 0.5> (x)
            both = SequenceConstruct(x, signs)
            y = ConcatFromSequence <axis = 0> (both)
        }""")
    model = export(built)
    assert onnx.helper.make_opsetid("ai.onnx.ml", 2) in model.opset_import
    assert run_ort(model, {"x": np.float32([0, 2])})["y"].tolist() == [0, 2, 0, 1]
