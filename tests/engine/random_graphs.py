"""Seeded random ONNX graphs, whose values stay small enough to compare closely."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from engines.toolchain import PASS_DESCRIPTIONS
from tests.support import toolchain

SHAPES = [
    (),
    (1,),
    (4,),
    (0, 4),
    (3, 1),
    (3, 4),
    (4, 4),
    (2, 3, 4),
    (2, 0, 4),
    (1, 2, 4, 4),
    (9, 16),
]


class RandomGraph:
    """Tracks the shape of every float tensor, and adds one random construct at a time."""

    def __init__(self, rng, prefix="", outer=None):
        self.rng, self.prefix = rng, prefix
        self.shapes = dict(outer or {})
        self.nodes, self.initializers, self.made = [], [], []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def tensor(self, fits=lambda shape: True):
        names = [name for name, shape in self.shapes.items() if fits(shape)]
        return self.pick(names[-3:] if self.rng.random() < 0.6 else names) if names else None

    def constant(self, values):
        name = f"{self.prefix}c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weights(self, *shape):
        return self.constant(self.rng.uniform(-0.7, 0.7, shape).astype(np.float32))

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def add(self, op, inputs, shape=None, outputs=1, **attrs):
        names = [f"{self.prefix}t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, name=names[0], **attrs))
        if shape is not None:
            self.keep(names[0], shape)
        return names[0] if outputs == 1 else names

    def keep(self, name, shape):
        self.shapes[name] = tuple(shape)
        self.made.append(name)

    def grow(self, count, control=True):
        steps = [self.unary, self.unary, self.binary, self.binary, self.select, self.product]
        steps += [self.convolution, self.view, self.transpose, self.concat, self.split]
        steps += [self.reduce, self.normalize, self.shape_arithmetic, self.twin]
        steps += [self.branch, self.loop, self.scan, self.dynamic] if control else []
        while len(self.made) < count:
            self.pick(steps)()

    def unary(self):
        x = self.tensor()
        self.add(
            self.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Identity", "Erf"]),
            [x],
            self.shapes[x],
        )

    def partner(self, x):
        def fits(shape):
            pairs = zip(shape[::-1], self.shapes[x][::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        if self.rng.random() < 0.7:
            y = self.tensor(fits)
            return y, np.broadcast_shapes(self.shapes[x], self.shapes[y])
        if self.rng.random() < 0.3:
            return self.constant(np.float32(self.pick([0, 1]))), self.shapes[x]
        return self.weights(*self.shapes[x][-1:]), self.shapes[x]

    def binary(self):
        x = self.tensor()
        y, shape = self.partner(x)
        self.add(self.pick(["Add", "Sub", "Mul", "Max"]), [x, y][:: self.pick([1, -1])], shape)

    def select(self):
        x = self.tensor()
        y, shape = self.partner(x)
        self.add("Where", [self.add("Less", [x, y]), x, y], shape)

    def product(self):
        if x := self.tensor(lambda shape: len(shape) > 1 and 0 not in shape):
            *rows, inner = self.shapes[x]
            for columns in self.pick([[4], [3], [4, 4]]):
                self.add("MatMul", [x, self.weights(inner, columns)], (*rows, columns))

    def convolution(self):
        if x := self.tensor(lambda shape: len(shape) == 4 and 0 not in shape):
            batch, channels, *sides = self.shapes[x]
            shape = (batch, 2, *sides)
            y = self.add("Conv", [x, self.weights(2, channels, 3, 3)], shape, pads=[1] * 4)
            variance = self.constant(np.float32([0.5, 2]))
            self.add(
                "BatchNormalization", [y, *(self.weights(2) for _ in range(3)), variance], shape
            )

    def view(self):
        x = self.tensor()
        size = int(np.prod(self.shapes[x]))
        shape = self.pick([(size,), (1, size), self.shapes[x][::-1]])
        self.add("Reshape", [x, self.ints(*shape)], shape, allowzero=1)

    def transpose(self):
        if x := self.tensor(lambda shape: len(shape) > 1):
            perm = self.rng.permutation(len(self.shapes[x])).tolist()
            self.add("Transpose", [x], [self.shapes[x][axis] for axis in perm], perm=perm)

    def concat(self):
        if x := self.tensor(lambda shape: shape and np.prod(shape) < 200):
            shape = list(self.shapes[x])
            y, axis = self.tensor(lambda other: other == self.shapes[x]), self.pick([0, -1])
            shape[axis] *= 2
            self.add("Concat", [x, y], shape, axis=axis)

    def split(self):
        if x := self.tensor(lambda shape: shape and shape[-1] > 1 and 0 not in shape):
            *rows, last = self.shapes[x]
            parts = self.add("Split", [x, self.ints(1, last - 1)], outputs=2, axis=-1)
            for name, size in zip(parts, (1, last - 1), strict=True):
                self.keep(name, (*rows, size))

    def reduce(self):
        if x := self.tensor(lambda shape: shape and 0 not in shape):
            keep = self.pick([0, 1])
            op, shape = self.pick(["ReduceMean", "ReduceMax"]), self.shapes[x][:-1] + (1,) * keep
            self.add(op, [x, self.ints(-1)], shape, keepdims=keep)

    def normalize(self):
        if x := self.tensor(lambda shape: shape and 0 not in shape):
            self.add("Softmax", [x], self.shapes[x], axis=self.pick([0, -1]))

    def shape_arithmetic(self):
        x = self.tensor(lambda shape: 0 not in shape)
        if x and self.shapes[x]:
            rows = self.add("Gather", [self.add("Shape", [x]), self.ints(0)])
            wanted = self.add("Concat", [rows, self.ints(-1)], axis=0)
            self.add("Reshape", [x, wanted], (self.shapes[x][0], int(np.prod(self.shapes[x][1:]))))

    def twin(self):
        if self.made and (last := self.nodes[-1]).output == self.made[-1:] and not last.attribute:
            self.add(last.op_type, list(last.input), self.shapes[self.made[-1]])

    def dynamic(self):
        """The sum of the magnitudes, by way of a tensor whose size depends on the values."""
        if x := self.tensor(lambda shape: shape and 0 not in shape):
            places = self.add("Transpose", [self.add("NonZero", [self.add("Relu", [x])])])
            positive = self.add("Tanh", [self.add("GatherND", [x, places])])
            self.add("Mul", [self.add("ReduceSum", [positive], keepdims=0), self.weights()], ())

    def body(self, inputs):
        """A body whose last tensor has the shape of its last input, and may read outer ones."""
        inner = RandomGraph(self.rng, f"{self.prefix}b{self.rng.integers(1 << 30)}_", self.shapes)
        names = [inner.prefix + f"in{index}" for index in range(len(inputs))]
        inner.shapes.update(zip(names, inputs, strict=True))
        inner.grow(3, control=len(inner.prefix) < 15 and self.rng.random() < 0.3)
        return inner, names

    def finish(self, inputs, outputs):
        return helper.make_graph(
            self.nodes, self.prefix or "random", inputs, outputs, self.initializers
        )

    def squash(self, shape):
        return self.add("Tanh", [self.tensor(lambda other: other == shape)], shape)

    def branch(self):
        shape, branches = self.shapes[self.tensor()], {}
        for slot in "then_branch", "else_branch":
            inner, _ = self.body([])
            branches[slot] = inner.finish([], [floats(inner.squash(shape), shape)])
        condition = self.pick(["yes", "no", self.constant(np.bool_(self.pick([0, 1])))])
        self.add("If", [condition], shape, **branches)

    def loop(self):
        x, trips = self.tensor(), self.pick([1, 3])
        shape = self.shapes[x]
        inner, (carried,) = self.body([shape])
        counter, going = inner.prefix + "i", inner.prefix + "going"
        ports = [
            typed(counter, TensorProto.INT64),
            typed(going, TensorProto.BOOL),
            floats(carried, shape),
        ]
        following = inner.add("Sub", [inner.squash(shape), carried], shape)
        again = typed(inner.add("Identity", [going]), TensorProto.BOOL)
        body = inner.finish(
            ports, [again, floats(following, shape), floats(inner.squash(shape), shape)]
        )
        condition = self.pick(["yes", self.constant(np.True_)])
        last, rows = self.add(
            "Loop", [self.constant(np.int64(trips)), condition, x], outputs=2, body=body
        )
        self.keep(last, shape)
        self.add("ReduceMax", [rows, self.ints(0)], shape, keepdims=0) if 0 not in shape else None

    def scan(self):
        if x := self.tensor(lambda shape: len(shape) > 1 and 0 not in shape):
            row = self.shapes[x][1:]
            inner, (state, element) = self.body([row, row])
            following = inner.add("Tanh", [inner.add("Add", [state, element])], row)
            outputs = [floats(following, row), floats(inner.squash(row), row)]
            body = inner.finish([floats(state, row), floats(element, row)], outputs)
            attrs = {"num_scan_inputs": 1, "scan_input_directions": [self.pick([0, 1])]}
            last, rows = self.add("Scan", [self.weights(*row), x], outputs=2, body=body, **attrs)
            self.keep(last, row)
            self.keep(rows, self.shapes[x])


def typed(name, dtype):
    return helper.make_tensor_value_info(name, dtype, [])


def floats(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def random_model(seed, size=14, kind=RandomGraph, shapes=SHAPES):
    """A model and inputs for it."""
    rng = np.random.default_rng(seed)
    graph = kind(rng)
    graph.shapes = {f"x{index}": graph.pick(shapes) for index in range(3)}
    feeds = {
        n: np.asarray(rng.uniform(-1, 1, shape), np.float32) for n, shape in graph.shapes.items()
    }
    inputs = [floats(name, shape) for name, shape in graph.shapes.items()]
    inputs += [typed("yes", TensorProto.BOOL), typed("no", TensorProto.BOOL)]
    graph.grow(size)
    names = dict.fromkeys([*graph.made[-2:], *(graph.pick(graph.made) for _ in range(2))])
    proto = graph.finish(inputs, [floats(name, graph.shapes[name]) for name in names])
    model = helper.make_model(proto, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return model, feeds | {"yes": np.array(True), "no": np.array(False)}


def random_options(model, seed):
    rng = np.random.default_rng(seed)
    nodes = [node.name for node in model.graph.node]
    return {
        "target": str(rng.choice(list(toolchain().targets))),
        "max_streams": [None, 1, 2, 3][rng.integers(4)],
        "optimize_for": str(rng.choice(["latency", "memory"])),
        "disable_passes": [name for name in PASS_DESCRIPTIONS if rng.random() < 0.2],
        "exclude_engines": [name for name in ("local", "aicore", "vector") if rng.random() < 0.1],
        "pins": {n: str(rng.choice(["aicpu", "host_cpu"])) for n in nodes if rng.random() < 0.05},
    }
