"""Compile and run in this process, with no service."""

import json
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import onnx
import onnxruntime
import pytest
from blake3 import blake3

from engines.compiler import Build, Toolchain, compile_model
from engines.model.program import decode_program
from engines.model.views import describe_plan
from engines.simulator.loaded import LoadedModel
from schemas.graph import Source
from schemas.problems import Refusal, UnknownBlob


@cache
def toolchain():
    return Toolchain.builtin()


class MemoryBlobs(dict):
    def add(self, data):
        digest = blake3(data).hexdigest()
        self[digest] = data
        return digest

    def __call__(self, digest):
        if digest not in self:
            raise UnknownBlob.of("unknown_blob", f"There is no blob {digest}.")
        return memoryview(self[digest])


@dataclass
class Built:
    build: Build
    blobs: MemoryBlobs
    tools: Toolchain

    @cached_property
    def program(self):
        return decode_program(self.build.program)

    @cached_property
    def rows(self):
        return json.loads(self.build.assignments)

    @cached_property
    def loaded(self):
        return LoadedModel(self.program, self.blobs, self.tools.catalog)

    @property
    def summary(self):
        return self.build.summary

    @property
    def plan(self):
        """The first submodel's plan, as users read it."""
        return describe_plan(self.program).submodels[0]

    def row(self, node):
        return next(row for row in self.rows if row["node"] == node)

    def run(self, inputs, time_limit_s=None):
        return self.loaded.run(inputs, time_limit_s).outputs


def as_onnx(model):
    return onnx.parser.parse_model(model) if isinstance(model, str) else model


def build(model, *, blobs=None, tools=None, external_data=None, **options):
    """Compile a graph JSON dict, a ModelProto, ONNX's text form, or the bytes of an ONNX file."""
    blobs, tools = MemoryBlobs() if blobs is None else blobs, tools or toolchain()
    if isinstance(model, dict):
        source = Source(format="json", digest=blobs.add(json.dumps(model).encode()))
    else:
        data = model if isinstance(model, bytes) else as_onnx(model).SerializeToString()
        source = Source(format="onnx", digest=blobs.add(data), external_data=external_data or {})
    return Built(compile_model(source, options, blobs, tools), blobs, tools)


def faults(model, **options):
    """The faults for which a model is refused."""
    with pytest.raises(Refusal) as refusal:
        build(model, **options)
    return list(refusal.value.faults)


def run_ort(model, inputs):
    """ONNX Runtime's outputs by name, with its optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(as_onnx(model).SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    """Names, types, shapes and values."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (name, got.dtype, got.shape) == (name, wanted.dtype, wanted.shape)
        if "float" in wanted.dtype.name:
            wide = [array.astype(np.float64) for array in (got, wanted)]
            np.testing.assert_allclose(*wide, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def node(name, op, inputs, outputs=None, attrs=None, **hints):
    """A graph JSON node. Tensors are space-separated, and the output is by default its name."""
    made = {"name": name, "op": op, "inputs": inputs.split(), "outputs": (outputs or name).split()}
    return made | ({"attrs": attrs} if attrs else {}) | hints


def graph(inputs, nodes, outputs, constants=None, **fields):
    """Graph JSON. An input is a float32 shape or a (dtype, shape); a constant is an array."""
    typed = {k: v if isinstance(v, tuple) else ("float32", v) for k, v in inputs.items()}
    return {
        "inputs": [
            {"name": k, "dtype": dtype, "shape": shape} for k, (dtype, shape) in typed.items()
        ],
        "constants": [
            {"name": k, "dtype": v.dtype.name, "shape": list(v.shape), "data": v.ravel().tolist()}
            for k, v in (constants or {}).items()
        ],
        "nodes": nodes,
        "outputs": outputs.split(),
        **fields,
    }
