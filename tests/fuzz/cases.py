"""Makers of odd inputs. Each is a function of a `random.Random`, so a seed repeats a case."""

import json
import math
import warnings
from functools import cache
from pathlib import Path

import msgspec
import onnx
from blake3 import blake3
from onnx.backend.test.loader import load_model_tests

from engines.catalog.snapshot import NEWEST_OPSET
from engines.simulator.model_file import write_model_file
from tests.engine.random_graphs import random_model
from tests.fuzz.mutations import REALS, TYPES, integer, mutate, mutate_bytes, mutate_message
from tests.samples import linear
from tests.support import build, toolchain

ROOT = Path(__file__).parents[2]
OPTIONS = [
    {"target": "ascend310p3", "precision": "fp16"},
    {"target": "ascend910a", "precision": "mixed", "max_streams": 1},
    {"precision": "bf16", "optimize_for": "memory", "memory_budget": 4096},
    {"exclude_engines": ["aicore", "vector"], "disable_passes": ["all"]},
    {"gears": [{"batch": 1}, {"x": [3, 2]}], "dims": {"batch": 2}},
    {"shapes": {"x": [2, 2]}, "outputs": ["h"], "use_cache": False, "name": "cut"},
    {"pins": {"act": "host_cpu"}, "node_precision": {"act": "fp16"}},
    {"logic_device_id": "0:0:0", "redundant_logic_device_id": "0:0:1"},
    {"deployment": {"deploy_info": [{"flow_node_name": "act", "logic_device_id": "0:0:1"}]}},
    {"op_precision": {"Add": "fp16"}, "mixed_precision_list": {"black-list": {"to-add": ["Add"]}}},
]
_WORDS = ["NOTSET", "SAME_UPPER", "VALID", "constant", "reflect", "nearest", "linear", "cubic"]
_WORDS += ["add", "none", "mean", "reverse", "bidirectional", "Tanh", "ij,jk->ik", "...i->i", ""]


def example(name):
    return json.loads((ROOT / "examples" / f"{name}.json").read_text())


@cache
def example_graphs():
    loop = {
        "inputs": ["i", "go", "v"],
        "nodes": [{"op": "Twice", "inputs": ["v"], "outputs": ["w"], "attrs": {"by": 2.0}}],
        "outputs": ["go", "w", "w"],
    }
    twice = [
        {"op": "Constant", "inputs": [], "outputs": ["k"], "attrs": {"value_float": {"ref": "by"}}},
        {"op": "Mul", "inputs": ["a", "k"], "outputs": ["b"], "stream_label": "side"},
    ]
    nested = {
        "inputs": [{"name": "x", "dtype": "float32", "shape": [2, 2]}],
        "constants": [{"name": "n", "dtype": "int64", "shape": [], "base64": "AgAAAAAAAAA="}],
        "functions": [
            {"name": "Twice", "inputs": ["a"], "outputs": ["b"], "nodes": twice, "attrs": {"by": 1}}
        ],
        "nodes": [
            {
                "op": "Loop",
                "inputs": ["n", "", "x"],
                "outputs": ["h", "s"],
                "attrs": {"body": loop},
            },
            {"name": "act", "op": "Relu", "inputs": ["h"], "outputs": ["y"], "engine": "aicpu"},
        ],
        "outputs": ["y", "s"],
        "opsets": {"ai.onnx.ml": 3},
    }
    return [nested, *map(example, ["mlp", "ranker", "fallback", "standby"])]


@cache
def small_models():
    texts = sorted((ROOT / "tests/engine/cases").glob("*.onnxtxt"))
    models = [onnx.parser.parse_model(path.read_text()) for path in texts]
    return models + [random_model(seed, 6)[0] for seed in range(12)]


@cache
def node_test_models():
    """A sound model for nearly every op and attribute. They take seconds to make."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    return [_with_constants(case) for case in cases if "expanded" not in case.name]


def _with_constants(case):
    """Shapes, axes and the like become constants, so that the compile has to judge them."""
    graph = case.model.graph
    for port, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
        if getattr(value, "dtype", None) in ("int64", "float32") and 0 < value.size <= 8:
            kind = port.type.tensor_type.elem_type
            tensor = onnx.helper.make_tensor(port.name, kind, value.shape, value.ravel().tolist())
            graph.initializer.append(tensor)
            graph.input.remove(port)
    return case.model


def graph_json(rng):
    """An example with other options, damaged."""
    graph = rng.choice(example_graphs())
    options = graph.get("options", {})
    if rng.random() < 0.4:
        return json.dumps(graph | {"options": mutate(options | rng.choice(OPTIONS), rng)}).encode()
    if rng.random() < 0.1:
        return mutate_bytes(json.dumps(graph).encode(rng.choice(["utf-8", "utf-16"])), rng)
    return json.dumps(mutate(graph, rng)).encode()


def single_op(rng):
    """Any op, with inputs of the types that it takes, and any ranks, sizes and attributes."""
    catalog, definition = toolchain().catalog, None
    while definition is None:
        name = rng.choice(sorted(catalog.names()))
        opset = rng.choice([7, 11, 13, 18, NEWEST_OPSET, NEWEST_OPSET])
        definition = catalog.resolve(name, opset)
    prototype, shape = definition.prototype, _shape(rng)
    graph = {
        "opset": opset,
        "inputs": [],
        "constants": [],
        "options": rng.choice([{}, *OPTIONS[:2]]),
    }
    chosen, names = {}, []
    for index, port in enumerate(prototype.inputs):
        if port.arity == "optional" and rng.random() < 0.5:
            names.append("")
            continue
        allowed = sorted(prototype.types.get(port.type, [port.type]))
        usual = [dtype for dtype in ("float32", "int64", "uint8") if dtype in allowed][:1]
        dtype = chosen.setdefault(port.type, rng.choice(usual * 2 * len(allowed) + allowed))
        tensor = {"name": f"x{index}", "dtype": dtype}
        if dtype in ("int64", "int32", "float32") and rng.random() < (0.5 if index else 0.15):
            small = rng.choice([[], [0], [1], [2], [len(shape)], [2 * len(shape)], [2, 2]])
            data = [integer(rng) for _ in range(math.prod(small))]
            graph["constants"].append(tensor | {"shape": small, "data": data})
        else:
            graph["inputs"].append(tensor | {"shape": shape if rng.random() < 0.6 else _shape(rng)})
        names += [tensor["name"]] * (
            rng.randint(1, 3) if port.arity not in ("required", "optional") else 1
        )
    attrs = {
        attribute.name: _attribute(attribute.type, len(shape), rng)
        for attribute in prototype.attributes
        if attribute.required or rng.random() < 0.25
    }
    count = sum(port.arity != "optional" or rng.random() < 0.3 for port in prototype.outputs)
    outputs = [f"y{index}" for index in range(count or 1)]
    node = {"op": name, "inputs": names, "outputs": outputs, "attrs": attrs}
    return json.dumps(graph | {"nodes": [node], "outputs": outputs}).encode()


def _shape(rng):
    sizes = [1, 2, 2, 3, 4, 4] * 4 + [0, 0, 16, abs(integer(rng)) % 2**63, 2**20, 2**31]
    return [rng.choice(sizes) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 5, 9]))]


def _attribute(kind, rank, rng):
    if kind in ("ints", "floats", "strings"):
        length = rng.choice([0, 1, 2, rank, rank - 2, rank - 2, 2 * rank - 4])
        return [_attribute(kind[:-1], rank, rng) for _ in range(length)]
    return {
        "float": rng.choice(REALS),
        "string": rng.choice(_WORDS),
        "type": rng.choice(TYPES),
        "tensor": {"dtype": "float32", "shape": rng.choice([[], [1], [1, 1]]), "data": [1]},
    }.get(kind, rng.choice([1, integer(rng)]))


def onnx_file(rng, models=small_models):
    model = rng.choice(models())
    if rng.random() < 0.15:
        return mutate_bytes(model.SerializeToString(), rng)
    return mutate_message(model, rng).SerializeToString()


def sound_onnx_files():
    """The last has weights that are large enough to be cut out."""
    return [model.SerializeToString() for model in [*small_models()[:8], linear(20)[0]]]


def onnx_node_file(rng):
    return onnx_file(rng, node_test_models)


@cache
def sound_model_files():
    builds = [*map(build, example_graphs()), *map(build, small_models()[::2])]
    builds.append(build(example("mlp"), gears=[{"batch": 1}, {"batch": 2}], precision="fp16"))
    catalog = toolchain().catalog
    return [b"".join(write_model_file(each.program, each.blobs, catalog)) for each in builds]


def with_program(data, change):
    """A model file whose program is `change(its bytes)`, with the right sizes and checksum."""
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    first, last = header["program"]["data_offsets"]
    program = change(data[start + first : start + last])
    end = first + len(program)
    header["program"] |= {"shape": [len(program)], "data_offsets": [first, end]}
    header["checksum"]["data_offsets"] = [end, end + 32]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    body = len(text).to_bytes(8, "little") + text + data[start : start + first] + program
    return body + blake3(body).digest()


def sound_programs():
    programs = []
    for data in sound_model_files():
        with_program(data, lambda program: programs.append(program) or program)
    return programs


def model_file(rng):
    def change(encoded):
        program = msgspec.msgpack.decode(encoded)
        part = rng.choice(["gears"] * 6 + ["ops", "ops", "constants", "constants", *program])
        return msgspec.msgpack.encode(program | {part: mutate(program[part], rng, is_json=False)})

    data = rng.choice(sound_model_files())
    return mutate_bytes(data, rng) if rng.random() < 0.1 else with_program(data, change)


def run_request(rng):
    """For the example mlp."""
    tensors = [
        example("mlp-inputs")["inputs"]["x"],
        {"dtype": "float32", "shape": [2, 2], "data": ["nan", "inf", 1, 2.5]},
        {"dtype": "float32", "shape": [2, 2], "base64": "A" * 22 + "=="},
        {"dtype": "float32", "shape": [2, 2], "blob": "0" * 64, "offset": 4},
    ]
    request = {"inputs": {"x": rng.choice(tensors)}, "encoding": rng.choice(["data", "base64"])}
    return json.dumps(mutate(request, rng)).encode()
