from dataclasses import replace

import pytest

from engines.backends.engine import KernelBuilder
from engines.catalog.builders import BuilderRegistry
from engines.catalog.prototypes import diff, from_spec, mistakes, to_spec
from engines.ir.prototype import Attribute, Port, Prototype, SubgraphSlot, promote
from tests.support import toolchain

FLOATS = ("float16", "float32")
BASE = Prototype(
    "Mix",
    inputs=(Port("a", "T"), Port("b", "T"), Port("mask", "bool", "optional")),
    outputs=(Port("y", "T"),),
    attributes=(Attribute("alpha", "float", 0.5), Attribute("axis", "int", required=True)),
    subgraphs=(SubgraphSlot("body"),),
    types={"T": FLOATS},
)


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ("float16", "bfloat16", "float32"),
        ("uint8", "int8", "int16"),
        ("int64", "float16", "float16"),
        ("bool", "uint8", "uint8"),
        ("uint8", "int32", "int32"),
        ("float64", "complex64", "complex128"),
        ("uint32", "float32", "float32"),
    ],
)
def test_promotion(first, second, both):
    assert promote(first, second) == promote(second, first) == both


def test_some_types_have_no_promotion():
    with pytest.raises(ValueError, match="uint32 and int32"):
        promote("uint32", "int32")


def test_deriving_removes_and_appends_in_order():
    derived = BASE.derive("Mix2", without=["mask", "alpha"], attributes=[Attribute("k", "int", 1)])
    assert [port.name for port in derived.inputs] == ["a", "b"]
    assert [attribute.name for attribute in derived.attributes] == ["axis", "k"]
    assert BASE.derive() == BASE != derived
    with pytest.raises(ValueError, match="no entry 'beta'"):
        BASE.derive(without=["beta"])


@pytest.mark.parametrize(
    ("changed", "text", "compatible"),
    [
        (BASE.derive(inputs=[Port("c", "T", "optional")]), "optional input 'c' was added", True),
        (BASE.derive(inputs=[Port("c", "T")]), "required input 'c' was added", False),
        (BASE.derive(without=["mask"]), "input 'mask' was removed", False),
        (BASE.derive(outputs=[Port("z", "T")]), "required output 'z' was added", False),
        (BASE.derive(attributes=[Attribute("k", "int", 1)]), "attribute 'k' was added", True),
        (BASE.derive(without=["alpha"]), "attribute 'alpha' was removed", False),
        (BASE.derive(types={"T": (*FLOATS, "float64")}), "now takes float64", True),
        (BASE.derive(types={"T": ("float32",)}), "no longer takes float16", False),
        (replace(BASE, subgraphs=(SubgraphSlot("body", True),)), "dynamic was False", False),
        (replace(BASE, attributes=BASE.attributes[::-1]), "reordered", True),
        (replace(BASE, inputs=(*BASE.inputs[1::-1], BASE.inputs[2])), "input 0 was 'a'", False),
        (
            BASE.derive(without=["alpha"], attributes=[Attribute("alpha", "float", 1.0)]),
            "default was 0.5, and is 1.0",
            False,
        ),
    ],
)
def test_the_diff_says_what_is_compatible(changed, text, compatible):
    found = diff(BASE, changed)
    assert text in found[0].text
    assert all(difference.compatible for difference in found) == compatible


def test_every_builtin_prototype_survives_its_document():
    catalog = toolchain().catalog
    for name in catalog.builtin_names():
        spec = to_spec(catalog.resolve(name, None).prototype)
        assert to_spec(from_spec(name, spec)) == spec
        assert diff(from_spec(name, spec), from_spec(name, spec)) == []


def test_all_mistakes_are_told():
    ports = (Port("x", "T", "variadic"), Port("x", "flaot32"))
    told = " ".join(mistakes(Prototype("Bad", ports, (), types={"T": ("real",)})))
    for part in "2 inputs", "needs an output", "Only the last", "'float32'?", "no type 'real'":
        assert part in told


def builder(library):
    return KernelBuilder(library, lambda nodes, moved, target: None)


def test_the_first_builder_stays_and_a_scope_removes_only_its_own():
    registry = BuilderRegistry()
    first = registry.register(builder("a"))
    with pytest.raises(ValueError, match="already has"), registry.scoped(builder("a")):
        pass
    with registry.scoped(lambda: builder("b")):
        during = registry.get_all()
    assert (list(during), dict(registry.get_all())) == (["a", "b"], {"a": first})
    with registry.scoped(builder("b")):
        registry.unregister("b")
        second = registry.register(builder("b"))
    assert registry.get_all()["b"] is second
    registry.unregister_all()
    assert not registry.get_all()


@pytest.mark.parametrize("creator", [lambda: 1 / 0, lambda: None])
def test_a_failed_creator_is_reported_at_once(creator):
    registry = BuilderRegistry()
    with pytest.raises(ValueError, match="creat"):
        registry.register(creator)
    assert not registry.get_all()
