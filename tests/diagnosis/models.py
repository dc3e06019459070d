"""Graphs with something to diagnose, and the way to hand them to the engine."""

import json

import numpy as np

from engines.diagnosis.subject import Subject
from engines.ir.codec import encode_tensor
from engines.model.program import OpRecord, decode_program
from schemas.graph import Source
from tests.support import MemoryBlobs, as_onnx, graph, node, toolchain


def subject(model, **options):
    blobs = MemoryBlobs()
    if isinstance(model, dict):
        source = Source(format="json", digest=blobs.add(json.dumps(model).encode()))
    else:
        source = Source(format="onnx", digest=blobs.add(as_onnx(model).SerializeToString()))
    return Subject(source, options, blobs, toolchain())


def tensors(**arrays):
    return {name: encode_tensor(np.asarray(array), "base64") for name, array in arrays.items()}


def weights(seed, *shape):
    drawn = np.random.default_rng(seed).standard_normal(shape) / np.sqrt(shape[0])
    return drawn.astype(np.float32)


def layers(count, width=16, inserted=None):
    """Dense layers. `inserted` maps a layer to nodes that lead from `in` to `out` after it."""
    nodes, constants, last = [], {}, "x"
    for i in range(count):
        constants |= {f"w{i}": weights(i, width, width), f"b{i}": weights(100 + i, width)}
        nodes += [
            node(f"fc{i}", "MatMul", f"{last} w{i}", f"p{i}"),
            node(f"bias{i}", "Add", f"p{i} b{i}", f"q{i}"),
            node(f"act{i}", "Tanh", f"q{i}", f"h{i}"),
        ]
        last = f"h{i}"
        if extra := (inserted or {}).get(i):
            names = {"in": last, "out": (last := f"out{i}")}
            for each in extra:
                ports = {k: [names.get(n, n) for n in each[k]] for k in ("inputs", "outputs")}
                nodes.append(each | ports)
    scalars = {"thousand": 1e3, "offset": 1500.0}
    constants |= {name: np.array([value], np.float32) for name, value in scalars.items()}
    return graph(
        {"x": [4, width]}, nodes, last, constants | {"eye": np.eye(width, dtype=np.float32)}
    )


def with_planted_fault(source, name):
    """The built program, in which the one step of the node `name` runs another op."""
    program = decode_program(source.build().program)
    steps = [s for plan in program.gears[0].plans() for t in plan.tasks for s in t.steps]
    (step,) = (step for step in steps if step.node == name)
    wrong = {"Add": "Sub", "Tanh": "Sigmoid", "MatMul": "MatMul"}[program.ops[step.op].kind]
    if wrong == "MatMul":
        step.inputs[1] = step.inputs[0]
    else:
        step.op = len(program.ops)
        program.ops.append(OpRecord(wrong, {}))
    return program


def three_causes(rows=64):
    """On ascend310p3: float32 products, int64 arithmetic, and a size that depends on values."""
    nodes = [
        node("count", "Add", "ids ids"),
        node("where", "NonZero", "ids"),
        node("fc1", "MatMul", "x w"),
        node("act", "Relu", "fc1"),
        node("fc2", "MatMul", "act w"),
    ]
    inputs = {"x": [rows, 64], "ids": ("int64", [4])}
    return graph(inputs, nodes, "count where fc2", {"w": weights(0, 64, 64)})
