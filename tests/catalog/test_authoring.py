"""`npuforge ops new` and `npuforge ops test`, and plug-ins with no service."""

import json
import re

import onnx
import pytest
from click.testing import CliRunner

from npuforge.cli import main
from tests.catalog.workbench import EXAMPLES, HEAD, X, call
from tests.support import as_onnx, graph, node

MSOPGEN = [
    {
        "op": "ScaleAdd",
        "language": "cpp",
        "input_desc": [
            {"name": "x", "format": ["ND", "ND"], "type": ["fp16", "float"]},
            {
                "name": "lambda",
                "param_type": "optional",
                "format": ["ND"],
                "type": ["int8", "int32"],
            },
        ],
        "output_desc": [{"name": "y", "format": ["ND"], "type": ["half", "fp32"]}],
        "attr": [
            {"name": "scale", "param_type": "optional", "type": "float", "default_value": "2.5"},
            {"name": 'odd "name"', "param_type": "optional", "type": "list_list_int"},
            {"name": "flip", "param_type": "optional", "type": "bool", "default_value": "False"},
        ],
    }
]


def run(*arguments):
    runner = CliRunner(env={"NPUFORGE_URL": None})
    return runner.invoke(main, list(map(str, arguments)), catch_exceptions=False)


def finished(starter, result):
    return re.sub(r"raise RuntimeError.*", f"return {result}", starter)


def test_an_msopgen_definition_becomes_a_plugin(bench, tmp_path):
    source, starter = tmp_path / "op.json", tmp_path / "scale_add.py"
    source.write_text(json.dumps(MSOPGEN), "utf-8-sig")
    assert run("ops", "new", source, "-o", starter).exit_code == 0
    assert run("ops", "new", source, "-o", starter).exit_code == 1
    assert "write the kernel" in run("ops", "test", starter).output

    assert bench.write(a=finished(starter.read_text(), "x * scale")).added == ["ScaleAdd"]
    assert run("ops", "test", bench.folder / "a.py").exit_code == 0
    assert bench.factor("ScaleAdd") == 2.5
    unpaired = graph({"x": [4], "k": ("int8", [4])}, [node("y", "ScaleAdd", "x k")], "y")
    assert "do not go together" in bench.faults(unpaired)[0].message


def test_an_unknown_node_becomes_a_plugin(bench, tmp_path):
    model = as_onnx("""<ir_version: 10, opset_import: ["": 21, "acme": 1]>
        g (float[1, 4] x) => (float[1, 4] y) {
            h = Relu(x)
            y = acme.Times <by = 3.0, axes = [1]> (h, x)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    starter = run("ops", "new", tmp_path / "model.onnx").output
    assert bench.write(a=finished(starter, "x1 * by")).added == ["acme::Times"]
    assert (bench.build(model).run({"x": X})["y"] == 3 * X).all()
    assert run("ops", "new", tmp_path / "model.onnx", "--op", "Relu").exit_code == 1


@pytest.mark.parametrize(
    "example", sorted((EXAMPLES / "plugins").glob("*.py")), ids=lambda p: p.stem
)
def test_the_examples_pass(example):
    assert run("ops", "test", example).exit_code == 0


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("custom_op('A', shape=lambda x: (1,))(lambda x: x)", "its rules say float32[1]"),
        (
            "custom_op('A', examples=[Example([[1.0]], [[3.0]])])(lambda x: x)",
            "is 1.0 at [0], not 3",
        ),
        ("custom_op('A', shape=lambda x: x.shap)(lambda x: x)", "AttributeError"),
        ("custom_op('A', cost=lambda x: -1)(lambda x: x)", "no amount"),
        ("import os\ncustom_op('A')(lambda x: os._exit(1))", "exit status 1"),
        ("pass", "declares no op"),
    ],
)
def test_a_wrong_plugin_fails_its_test(tmp_path, code, told):
    (tmp_path / "a.py").write_text(HEAD + code)
    result = run("ops", "test", tmp_path / "a.py")
    assert (result.exit_code, told in result.output) == (1, True), result.output


def test_a_compile_with_no_service_takes_a_folder(tmp_path):
    (tmp_path / "g.json").write_text(json.dumps(call("Swish2")))
    result = run("compile", tmp_path / "g.json", "--plugins", EXAMPLES / "plugins", "--json")
    assert json.loads(result.stdout)["assignments"][0]["engine"] == "custom"
