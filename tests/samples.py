"""Small models whose right answers are plain, for tests of the service and its clients."""

import itertools
import secrets

import numpy as np
from onnx import TensorProto, helper, numpy_helper

X = np.array([[1, -2], [3, 4]], np.float32)
_amounts = itertools.count(secrets.randbelow(1 << 22))


def adder(amount=None, **fields):
    """y = relu(x) + amount. With no amount, it is a graph that no service has seen."""
    amount = next(_amounts) if amount is None else amount
    return {
        "name": "adder",
        "inputs": [{"name": "x", "dtype": "float32", "shape": [2, 2]}],
        "constants": [{"name": "amount", "dtype": "float32", "shape": [], "data": [amount]}],
        "nodes": [
            {"name": "relu", "op": "Relu", "inputs": ["x"], "outputs": ["h"]},
            {"name": "add", "op": "Add", "inputs": ["h", "amount"], "outputs": ["y"]},
        ],
        "outputs": ["y"],
        **fields,
    }


def chain(length):
    """Nodes from x to y that keep a compile busy."""
    names = ["x", *(f"t{n}" for n in range(length - 1)), "y"]
    return [{"op": "Softmax", "inputs": [a], "outputs": [b]} for a, b in itertools.pairwise(names)]


def check_adder(model, graph):
    """Run a model of `adder`, and return the run."""
    run = model.simulate({"x": X})
    amount = np.float32(graph["constants"][0]["data"][0])
    np.testing.assert_array_equal(run.outputs["y"], np.maximum(X, 0) + amount)
    return run


def echo(tensors):
    """A graph that gives back arrays like these, each under its name and an apostrophe."""
    return {
        "opset": 23,
        "inputs": [
            {"name": name, "dtype": a.dtype.name.replace("object", "string"), "shape": a.shape}
            for name, a in tensors.items()
        ],
        "nodes": [
            {"op": "Identity", "inputs": [name], "outputs": [f"{name}'"]} for name in tensors
        ],
        "outputs": [f"{name}'" for name in tensors],
    }


def linear(width=64):
    """An ONNX model of y = x @ w with a named batch, and its w, which is new each time."""
    weights = np.random.default_rng(next(_amounts)).integers(-4, 5, (width, width)).astype("f4")
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", width]) for n in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"], name="fc")
    graph = helper.make_graph([node], "linear", [x], [y], [numpy_helper.from_array(weights, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), weights


def check_linear(model, weights):
    x = np.arange(len(weights), dtype=np.float32)[None] % 7
    np.testing.assert_array_equal(model.run({"x": x})["y"], x @ weights)


def codes(response):
    """The codes of a refusal, which must be a problem document."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return [fault["code"] for fault in response.json()["errors"]]
