"""`export`, `convert`, `schema`, `targets` and `completion`, and ATC's flags."""

import json
import shlex
import subprocess

import jsonschema
import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

from npuforge import Refused
from npuforge.cli import main
from schemas.targets import Target
from tests.samples import codes, linear
from tests.servers import ROOT, clean_environment
from tests.support import graph, node

X = np.ones((2, 64), np.float32)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, **variables):
        unset = dict.fromkeys(["NPUFORGE_URL", "NPUFORGE_TARGETS", "NPUFORGE_PLUGINS"])
        result = CliRunner(env=unset | variables).invoke(
            main, shlex.split(line), prog_name="npuforge", catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return run


@pytest.fixture
def weights(tmp_path):
    model, weights = linear()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights.bin")
    return weights


def check_file(path, weights):
    onnx.checker.check_model(path, full_check=True)
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_array_equal(y, X @ weights)


@pytest.mark.parametrize("flag", ["", "--external-data"])
def test_export_is_the_same_here_and_on_a_service(cli, service, weights, tmp_path, flag):
    made = []
    for url in "", f"--url {service.url}":
        line = f"export m.onnx --dim batch=2 --precision fp16 -o out.onnx --json {flag} {url}"
        files = json.loads(cli(line))["files"]
        assert files == ["out.onnx", "out.onnx.data"][: 1 + bool(flag)]
        check_file("out.onnx", weights)
        made.append([(tmp_path / name).read_bytes() for name in files])
    assert made[0] == made[1]


def test_a_refused_export_leaves_no_file(cli, client, http, weights, tmp_path):
    assert "greater than or equal to 18" in cli(
        "export m.onnx --dim batch=2 --opset 7 -o o.onnx", 1
    )
    assert "overwrite" in cli("export m.onnx --dim batch=2 -o m.onnx", 2)
    model = client.compile("m.onnx", dims={"batch": 2})
    with pytest.raises(Refused, match="no gear 4"):
        model.export("o.onnx", gear=4)
    assert codes(http.get(f"{model.path}/onnx?data_file=../w")) == ["invalid_field"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "weights.bin"]


def test_a_python_op_is_exported_in_a_domain_of_its_own(cli, tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops" / "scale.py").write_text(
        "from npuforge.plugin import custom_op\n"
        "@custom_op('Times')\n"
        "def times(x, *, factor: float = 1.0):\n"
        "    return x * factor\n"
    )
    source = graph({"x": [2]}, [node("y", "Times", "x", attrs={"factor": 3})], "y")
    (tmp_path / "g.json").write_text(json.dumps(source))
    cli("export g.json --plugins ops -o g.onnx")
    onnx.checker.check_model("g.onnx", full_check=True)
    (made,) = onnx.load("g.onnx").graph.node
    assert (made.domain, made.op_type, made.attribute[0].f) == ("npuforge.custom", "Times", 3)


def test_convert_goes_both_ways(cli, weights):
    cli("convert m.onnx")
    assert "exists" in cli("convert m.json", 2)
    for flag in "", "--external-data":
        cli(f"convert m.json back.onnx {flag}")
        check_file("back.onnx", weights)
    assert "must end in" in cli("convert m.json m.txt", 2)


def test_the_schema_is_served_and_checked_in(cli, http):
    text = (ROOT / "docs" / "graph.schema.json").read_text()
    assert cli("schema") == text, "Run: npuforge schema > docs/graph.schema.json"
    assert http.get("/schemas/graph.json").json() == json.loads(text)


def test_the_schema_tells_good_graphs_from_bad(cli):
    schema = json.loads(cli("schema"))
    documents = [json.loads(path.read_text()) for path in (ROOT / "examples").glob("*.json")]
    graphs = [document for document in documents if "nodes" in document]
    assert len(graphs) > 1
    for document in graphs:
        jsonschema.validate(document | {"$schema": "graph.schema.json"}, schema)
    for wrong in {"options": {"precission": "fp16"}}, {"nodes": [{"op": "Relu"}]}:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(graphs[0] | wrong, schema)


def test_a_printed_target_is_the_start_of_a_new_one(cli, service, weights, tmp_path):
    assert cli("targets") == cli(f"targets --url {service.url}")
    text = cli("targets Ascend310P3")
    (tmp_path / "chips").mkdir()
    (tmp_path / "chips" / "mine.toml").write_text(text)
    listed = {t["name"]: t for t in json.loads(cli("targets --targets chips --json"))["targets"]}
    assert listed["mine"] == listed["ascend310p3"] | {"name": "mine", "calibrated": False}
    report = cli("compile m.onnx --dim batch=2 --target mine --json", NPUFORGE_TARGETS="chips")
    assert json.loads(report)["model"]["target"] == "mine"
    (tmp_path / "chips" / "mine.toml").write_text(text.replace("clock_mhz", "clock"))
    assert "clock_mhz" in cli("targets --targets chips", 2)
    assert "Did you mean 'ascend910a'" in cli("targets ascend910", 2)


def test_the_guide_names_every_field_and_its_example_builds(cli, weights):
    guide = (ROOT / "docs" / "targets.md").read_text()
    assert [name for name in Target.model_fields if f"`{name}`" not in guide] == ["name"]
    line = f"compile m.onnx --dim batch=2 --targets {ROOT}/examples/targets --target edge4 --json"
    rows = json.loads(cli(f"{line} --precision fp16"))["assignments"]
    assert rows[0]["engine"] == "aicore"


TWO_INPUTS = graph(
    {"a:0": [-1, 4, -1, -1], "b": [-1, 1]},
    [node("h", "Relu", "a:0"), node("y", "Neg", "h"), node("z", "Neg", "b")],
    "y z",
)


@pytest.fixture
def two_inputs(tmp_path):
    (tmp_path / "g.json").write_text(json.dumps(TWO_INPUTS))


@pytest.mark.parametrize(
    ("atc", "ours"),
    [
        (
            '--input_shape "a:0:1,4,8,8; b:2,1;" --precision_mode=force_fp16',
            {"shapes": {"a:0": [1, 4, 8, 8], "b": [2, 1]}, "precision": "fp16"},
        ),
        (
            '--input_shape="a:0:-1,4,8,8;b:-1,1" --dynamic_batch_size=1,4',
            {"gears": [{"a:0": [n, 4, 8, 8], "b": [n, 1]} for n in (1, 4)]},
        ),
        (
            '--input_shape "a:0:1,4,-1,-1;b:1,1" --dynamic_image_size "8,4;2,2"',
            {"shapes": {"b": [1, 1]}, "gears": [{"a:0": [1, 4, 8, 4]}, {"a:0": [1, 4, 2, 2]}]},
        ),
        (
            '--input_shape "a:0:1,4,-1,-1;b:-1,1" --dynamic_dims "2,3,5" --out_nodes "h;z"',
            {"gears": [{"a:0": [1, 4, 2, 3], "b": [5, 1]}], "outputs": ["h", "z"]},
        ),
        (
            '--input_shape "a:0:1,4,8,8;b:2,1" --precision_mode allow_mix_precision '
            "--modify_mixlist list.json",
            {
                "shapes": {"a:0": [1, 4, 8, 8], "b": [2, 1]},
                "precision": "mixed",
                "mixed_precision_list": {"white-list": {"to-add": ["Relu"]}},
            },
        ),
    ],
)
def test_an_atc_line_builds_what_our_options_build(cli, two_inputs, tmp_path, atc, ours):
    (tmp_path / "list.json").write_text(json.dumps(ours.get("mixed_precision_list", {})))
    (tmp_path / "options.json").write_text(json.dumps(ours))
    usual = "--framework=5 --soc_version=Ascend310P3 --input_format=NCHW --log=error"
    cli(f"compile --model=g.json --output=out/g.v1 {usual} {atc}")
    cli("compile g.json --target ascend310p3 --config options.json -o ours.npuf")
    assert (tmp_path / "out" / "g.v1.npuf").read_bytes() == (tmp_path / "ours.npuf").read_bytes()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--insert_op_conf=aipp.cfg", "--insert_op_conf is not honoured"),
        ("--enable_small_channel 1", "--enable_small_channel is not honoured"),
        ("--no_such_flag=1", "--no_such_flag"),
        ("--framework 3", "--framework is not honoured as 3"),
        ("--precision_mode force_fp32", "--precision_mode is not honoured as force_fp32"),
        ("--input_shape b:-1,1", "--dynamic_batch_size"),
        ("--input_shape b:1~8,1", "Ranges"),
        ("--input_shape b", "NAME:1,3,224,224"),
        ("--input_shape 'b:1,1;b:2,1'", "twice"),
        ("--dynamic_batch_size 1,2", "needs an --input_shape"),
        ("--input_shape b:-1,1 --dynamic_dims 1,2", "2 sizes"),
        ("--input_shape b:-1,1 --dynamic_dims 1 --dynamic_batch_size 1", "exclude each other"),
        ("--soc_version Ascend310P3 --target ascend910a", "'target' is set by"),
        ("g.json", "Name one model"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(cli, two_inputs, flags, words):
    assert words in cli(f"compile --model g.json {flags}", 2)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("conv", "convert"),
        ("compile --soc", "--soc_version"),
        ("run --target ascend3", "ascend310p3"),
    ],
)
def test_the_shell_is_offered_words(cli, typed, offered):
    words = {"COMP_WORDS": f"npuforge {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli("", _NPUFORGE_COMPLETE="bash_complete", **words) == f"plain,{offered}\n"


def test_bash_takes_the_completion_script(cli):
    script = cli("completion bash") + "\ncomplete -p npuforge"
    shell = subprocess.run(["bash", "-c", script], capture_output=True, env=clean_environment())
    assert b"_npuforge_completion" in shell.stdout


@pytest.mark.parametrize("command", ["profile", "kernels", "export -o out.onnx"])
def test_one_flag_picks_a_gear_in_every_command(cli, command):
    line = f"{command} {ROOT}/examples/mlp.json --option dims={{}} --gear batch=1 --gear batch=8"
    cli(f"{line} --gear-index 1")
    assert "no gear 2" in cli(f"{line} --gear-index 2", status=1)
