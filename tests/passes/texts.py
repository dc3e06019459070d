"""Small ONNX models from a few lines of text."""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import assert_same, build, run_ort

_NUMBER = re.compile(r"(?<=[(\s])#(-?(?:inf|[\d.]+(?:e-?\d+)?))")
_INTEGERS = re.compile(r"#\[([-\d, ]*)\]")


def model(inputs, body, outputs="y", weights=None, dtype="float32", opset=18):
    """Nodes are named after their first outputs. `#0.5` is a float, and `#[1, 2]` is int64s.

    Inputs and weights are arrays, or shapes to be filled at random. It gives the inputs too.
    """
    rng = np.random.default_rng(0)

    def filled(tensors):
        return {
            name: given if isinstance(given, np.ndarray) else rng.normal(size=given).astype(dtype)
            for name, given in tensors.items()
        }

    def named(array):
        constants[name := f"c{len(constants)}"] = array
        return name

    feeds, constants = filled(inputs), filled(weights or {})
    body = _NUMBER.sub(lambda found: named(np.array(float(found[1]), dtype)), body)
    body = _INTEGERS.sub(lambda found: named(np.array(found[1].split(","), np.int64)), body)
    nodes = onnx.parser.parse_graph(f"g () => () {{ {body.replace(';', ' ')} }}").node
    for node in nodes:
        node.name = node.output[0]
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    initializers = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "g", ports, results, initializers)
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in {n.domain for n in nodes} if domain]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), feeds


def checked(case, tolerance=1e-4, **options):
    """Build a model, and see that it gives ONNX Runtime's results."""
    proto, feeds = case
    built = build(proto, **options)
    assert_same(built.run(feeds), run_ort(proto, feeds), tolerance, tolerance)
    assert [row["node"] for row in built.rows] == [node.name for node in proto.graph.node]
    return built


def recognised(built):
    return {row["recognised_as"] for row in built.rows if "recognised_as" in row}


def reason(built, node, by):
    (found,) = [each["reason"] for each in built.row(node)["not_fused"] if each["by"] == by]
    return found
