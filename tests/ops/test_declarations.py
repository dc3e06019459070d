"""What op classes declare must agree with ONNX's schemas at every opset."""

import onnx.defs
import pytest

from engines.catalog.snapshot import NEWEST_OPSET, OLDEST_OPSET, Catalog
from engines.ops import builtin_ops

CATALOG = Catalog()
STANDARD = sorted(
    {k.op_name for k in builtin_ops() if onnx.defs.has(k.op_name) and not k.prototype}
)


@pytest.mark.parametrize("name", STANDARD)
def test_a_class_takes_every_attribute_at_every_opset(name):
    for opset in range(max(OLDEST_OPSET, CATALOG.first_opset(name)), NEWEST_OPSET + 1):
        definition = CATALOG.resolve(name, opset)
        kind = definition.kind
        assert kind is not None, f"no class at opset {opset}"
        taken = {*kind.__struct_fields__, *kind.became_inputs, *kind.ignored_attributes}
        assert {a.name for a in definition.prototype.attributes} <= taken, f"at opset {opset}"


def test_the_classes_of_one_op_share_no_opset():
    claims = [(kind.op_name, opset) for kind in builtin_ops() for opset in kind.opsets]
    assert len(claims) == len(set(claims))


def test_class_names_are_unique_because_models_store_them():
    names = [kind.__name__ for kind in builtin_ops()]
    assert len(names) == len(set(names))
