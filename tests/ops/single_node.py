"""Models of one node, run by us and by ONNX Runtime."""

import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.support import assert_same, build, run_ort


@dataclass
class Constant:
    array: np.ndarray


def const(values, dtype=None):
    array = np.asarray(values, dtype)
    return Constant(array.astype(np.float32) if dtype is None and array.dtype == float else array)


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def real(*shape, dtype="float32", seed=0, times=1.0):
    return np.asarray(_generator(shape, seed).standard_normal(shape) * times, dtype)


def positive(*shape, seed=0, times=1.0):
    return np.asarray(_generator(shape, seed).uniform(0.5, 1.5, shape) * times, np.float32)


def whole(*shape, dtype="uint8", seed=0, below=None):
    limits = (0, below) if below else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return np.asarray(_generator(shape, seed).integers(*limits, shape), dtype)


class Case:
    """A node with its inputs: an array is fed, a `const` is an initializer, None is absent."""

    def __init__(self, op, *inputs, outputs=1, opset=22, tolerance=2e-5, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.outputs, self.opset, self.tolerance = outputs, opset, tolerance

    def __str__(self):
        settings = (f"{name}={value}" for name, value in self.attributes.items())
        return "-".join([self.op, str(self.opset), *settings]).replace(" ", "")

    def model(self, run_time_shapes=False):
        """The model and its feeds. A fed Reshape can hide every dimension from the compile."""
        nodes, feeds, constants, names = [], {}, [], []
        for index, given in enumerate(self.inputs):
            names.append(name := "" if given is None else f"in{index}")
            if isinstance(given, Constant):
                constants.append(numpy_helper.from_array(given.array, name))
            elif given is not None and run_time_shapes and given.size and given.ndim:
                feeds |= {f"{name}.flat": given.ravel(), f"{name}.shape": np.array(given.shape)}
                nodes.append(helper.make_node("Reshape", [f"{name}.flat", f"{name}.shape"], [name]))
            elif given is not None:
                feeds[name] = given
        domain, _, op = self.op.rpartition("::")
        # QLinearSoftmax alone has an attribute that is called opset.
        settings = self.attributes | ({"opset": self.opset} if op == "QLinearSoftmax" else {})
        results = [f"out{index}" for index in range(self.outputs)]
        nodes.append(helper.make_node(op, names, results, "it", domain=domain, **settings))
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph(nodes, "case", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=11), feeds

    def run(self):
        model, feeds = self.model()
        return list(build(model).run(feeds).values())

    def check(self):
        """We match ONNX Runtime on a device engine, with shapes known early or late."""
        expected = run_ort(*self.model())
        for run_time_shapes in False, True:
            model, feeds = self.model(run_time_shapes)
            built = build(model)
            assert built.row("it")["engine"] in ("aicore", "vector", "aicpu")
            actual = built.run(feeds)
            if self.tolerance == 1:
                assert_one_step_apart(actual, expected)
            else:
                assert_same(actual, expected, self.tolerance, self.tolerance)


def assert_one_step_apart(actual, expected):
    """Quantised results are equal, but for the few whose real value lies at a tie."""
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
        steps = np.abs(actual[name].astype(int) - wanted)
        assert steps.max() <= 1 and steps.mean() < 0.05


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)
