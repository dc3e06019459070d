"""The inputs: each is a folder like those of the corpus."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness import RealModel

LARGE_MODEL = "detr"
WIDTH = 32


def _saved(folder: Path, nodes: list, weights: dict, x: np.ndarray) -> RealModel:
    ports = [helper.make_tensor_value_info(n, 1, ["batch", *x.shape[1:]]) for n in "xy"]
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, folder.name, ports[:1], ports[1:], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=x)
    return RealModel(folder)


def tangle(folder: Path, size: int) -> RealModel:
    """Random nodes, each of which reads the last tensor, and some an earlier one too."""
    random = np.random.default_rng(size)
    weights = {f"w{n}": random.normal(0, 0.1, (WIDTH, WIDTH)).astype("f4") for n in range(8)}
    names, nodes = ["x", *(f"t{index}" for index in range(size - 1)), "y"], []
    for index in range(size):
        earlier, weight = names[max(0, index - random.integers(1, 20))], f"w{random.integers(8)}"
        kinds = ("MatMul", weight), ("Add", earlier), ("Mul", earlier), ("Tanh",), ("Softmax",)
        op, *others = kinds[random.integers(len(kinds))]
        nodes.append(helper.make_node(op, [names[index], *others], [names[index + 1]], f"n{index}"))
    return _saved(folder, nodes, weights, random.random((1, WIDTH), "f4"))


def pipe(folder: Path, elements: int) -> RealModel:
    """So little work that a run is all transport."""
    x = np.random.default_rng(0).standard_normal((1, elements), "f4")
    return _saved(folder, [helper.make_node("Neg", ["x"], ["y"])], {}, x)


def as_json(array: np.ndarray) -> dict:
    return {"dtype": array.dtype.name, "shape": array.shape, "data": array.ravel().tolist()}


def inline_graph(array: np.ndarray, name: str) -> bytes:
    """Graph JSON with a constant written out as numbers."""
    graph = {
        "name": name,
        "inputs": [{"name": "x", "dtype": "float32", "shape": array.shape}],
        "constants": [{"name": "c"} | as_json(array)],
        "nodes": [{"op": "Add", "inputs": ["x", "c"], "outputs": ["y"]}],
        "outputs": ["y"],
    }
    return json.dumps(graph).encode()
