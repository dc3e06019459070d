"""The patterns that the passes look for, each changed at random into a lookalike."""

from functools import cache
from random import Random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.passes import test_attention, test_quantized, test_recognition
from tests.passes.texts import model

_PAD = "p = Pad(x, #[0, 0, 1, 2, 0, 0, 2, 1], #0);"
_NORM = "y = BatchNormalization(c, g, b, b, var)"
_IMAGES = [
    _PAD + "c = Conv<pads=[1, 0, 0, 1], strides=[2, 1]>(p, w, b);" + _NORM,
    _PAD + "y = AveragePool<kernel_shape=[2, 2], count_include_pad=1, ceil_mode=0>(p)",
    "p = Pad(x, #[1, 1], #0, #[-1]); c = Conv(p, w); r = Relu(c); y = Concat<axis=1>(r, c)",
    "f = Reshape(x, #[16, 4]); c = Gemm<transB=1, alpha=0.5>(f, m, b);" + _NORM,
    "q = MatMul(x, m); k = MatMul(x, n); a = Add(q, b); t = Transpose<perm=[0, 2, 1, 3]>(k);"
    "y = Mul(a, t)",
    "f = Flatten<axis=3>(x); q = Gemm<transB=0>(f, m, b); k = Gemm<transB=0>(f, n, g);"
    "y = Sub(q, k)",
    "q = MatMulInteger(bytes, i, zero, zeros); k = MatMulInteger(bytes, j, zero, zeros);"
    "y = Concat<axis=0>(q, k)",
    "t = Transpose<perm=[0, 3, 1, 2]>(x); u = Transpose<perm=[1, 0, 3, 2]>(t); a = Mul(u, #1);"
    "s = Slice(a, #[0], #[9], #[-1], #[1]); e = Expand(s, #[1, 1]); y = Sub(e, #0)",
]
_KIN = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow"],
    ["Sqrt", "Reciprocal", "Neg", "Erf", "Tanh", "Sigmoid", "Softmax", "LogSoftmax", "Identity"],
    ["ReduceMean", "ReduceSum", "ReduceMax"],
    ["MatMul", "Gemm", "Mul"],
    ["Expand", "Tile", "Reshape"],
    ["AveragePool", "MaxPool", "LpPool"],
    ["IsNaN", "IsInf"],
]
_POSITIVE = [0.5, 1, 2, 3]
_NUMBERS = [*_POSITIVE, 0.0, -0.0, -1, np.inf, -np.inf, np.nan]


def _image(body):
    weights = {"w": [4, 4, 3, 3], "m": [4, 4], "n": [4, 4], "g": [4], "b": [4]}
    whole = np.arange(16, dtype="uint8").reshape(4, 4)
    weights |= {"var": np.float32([0.5, 1, 2, 3]), "i": whole, "j": whole.T * 3}
    weights |= {"zero": np.array(3, "uint8"), "zeros": whole[1]}
    return model({"x": [1, 4, 4, 4], "bytes": whole * 9}, body, "y", weights)


@cache
def patterns():
    """Models with their inputs."""
    repeat, plain = test_attention.REPEAT, test_attention.PLAIN
    grouped = f" {repeat.format('k', 'k2', 2)} {repeat.format('v', 'v2', 2)}{plain}"
    return [
        *map(test_attention.attention, test_attention.FORMS.values()),
        test_attention.attention(grouped, k2=[2, 2, 4, 4], v2=[2, 2, 4, 4]),
        *(test_recognition.small(b) for forms in test_recognition.FORMS.values() for b in forms),
        *(test_quantized.qdq(*case) for case in test_quantized.LOWERED.values()),
        *map(_image, _IMAGES),
    ]


class Mutant:
    """It may well be invalid, which ONNX Runtime decides."""

    def __init__(self, case, seed):
        self.model, self.feeds = onnx.ModelProto(), dict(case[1])
        self.model.CopyFrom(case[0])
        self.rng, self.graph = Random(seed), self.model.graph
        self.nodes, self.outputs = list(self.graph.node), ["y"]
        read = {name for node in self.nodes for name in node.input}
        self.feeds = {name: array for name, array in self.feeds.items() if name in read}
        self.constants = {
            each.name: numpy_helper.to_array(each)
            for each in self.graph.initializer
            if each.name in read
        }
        changes = [self.swap, self.rewire, self.other_op, self.attribute, self.other_values]
        changes += [self.other_shape, self.other_shape, self.other_size, self.feed_or_fix]
        changes += [self.expose, self.interpose, self.interpose, self.capture, self.other_type]
        for _ in range(self.rng.randint(1, 4)):
            self.rng.choice(changes)()
        self._finish()

    def _finish(self):
        for node in self.nodes:
            node.name = node.output[0]
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.feeds.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(self.outputs)]
        weights = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        self.graph.CopyFrom(helper.make_graph(self.nodes, "g", ports, results, weights))

    def _node(self):
        return self.rng.choice(self.nodes)

    def _given(self):
        """An input or a constant: the table that holds it, and its name."""
        return self.rng.choice([(t, name) for t in (self.feeds, self.constants) for name in t])

    def _constant(self, values, table=None):
        name = f"m{self.rng.getrandbits(30)}"
        (self.constants if table is None else table)[name] = np.asarray(values)
        return name

    def swap(self):
        self.rng.shuffle(self._node().input)

    def rewire(self):
        node = self._node()
        earlier = [name for n in self.nodes[: self.nodes.index(node)] for name in n.output]
        name = self.rng.choice([*earlier, *self.feeds, self._given()[1]])
        node.input[self.rng.randrange(len(node.input))] = name

    def other_op(self):
        node = self._node()
        kin = [group for group in _KIN if node.op_type in group]
        node.op_type = self.rng.choice(self.rng.choice(kin or [[node.op_type]]))

    def attribute(self):
        node = self._node()
        for op, name in ("Softmax", "axis"), ("ReduceMean", "keepdims"), ("Gemm", "transA"):
            if node.op_type == op and name not in [each.name for each in node.attribute]:
                node.attribute.append(helper.make_attribute(name, 0))
        for each in self.rng.sample(list(node.attribute), min(len(node.attribute), 1)):
            if each.ints:
                self.rng.shuffle(each.ints)
            elif each.type == each.INT and each.name != "to":
                each.i = self.rng.randint(-2, 2) if each.name == "axis" else int(not each.i)

    def other_values(self):
        table, name = self._given()
        array = table[name].copy()
        if array.size and array.dtype.kind == "f":
            # A scale that is moved through a sum is taken to be finite.
            moved = name.endswith("scale") or self.nodes[-1].op_type == "BatchNormalization"
            numbers = _POSITIVE if moved else _NUMBERS
            array.flat[self.rng.randrange(array.size)] = self.rng.choice(numbers)
        elif array.size and array.dtype == np.int64:
            array.flat[self.rng.randrange(array.size)] = self.rng.randint(-2, 4)
        table[name] = array

    def other_shape(self):
        """Of one tensor, or of all that have its shape."""
        table, name = self._given()
        old, shape = table[name].shape, list(table[name].shape)
        place = self.rng.randint(0, len(shape))
        new = self.rng.choice([[], [1], [1], [2], [4], [1, 1]])
        shape[place : place + self.rng.randint(0, 1)] = new
        together = self.rng.random() < 0.4
        for each in self.feeds, self.constants:
            for other, array in each.items():
                if array.dtype != np.int64 and (other == name or (together and array.shape == old)):
                    each[other] = np.resize(array, shape)

    def other_size(self):
        old, new = self.rng.choice([2, 4, 4]), self.rng.choice([0, 1, 1, 2, 6])
        for table in self.feeds, self.constants:
            for name, array in table.items():
                if array.dtype != np.int64:
                    table[name] = np.resize(array, [new if d == old else d for d in array.shape])

    def feed_or_fix(self):
        table, name = self._given()
        (self.constants if table is self.feeds else self.feeds)[name] = table.pop(name)

    def other_type(self):
        dtype = self.rng.choice(["float16", "float16", "float64", "int32"])
        for table in self.feeds, self.constants:
            with np.errstate(all="ignore"):
                table |= {k: v.astype(dtype) for k, v in table.items() if v.dtype == np.float32}

    def expose(self):
        self.outputs.append(self.rng.choice(self._node().output))

    def capture(self):
        name, result = self._node().output[0], f"if{len(self.nodes)}"
        inner = helper.make_node("Identity", [name], [f"{result}_inner"])
        body = helper.make_graph([inner], "b", [], [onnx.ValueInfoProto(name=inner.output[0])])
        condition = [self._constant(True, self.feeds)]
        self.nodes += [
            helper.make_node("If", condition, [result], then_branch=body, else_branch=body)
        ]
        self.outputs.append(result)

    def interpose(self):
        """Put nodes between one and its input."""
        rng, reader = self.rng, self._node()
        port = rng.randrange(len(reader.input))
        source = reader.input[port]

        def add(op, *inputs, **attrs):
            name = f"n{len(self.nodes)}"
            made = helper.make_node(op, inputs, [name], **attrs)
            self.nodes.insert(self.nodes.index(reader), made)
            return name

        def ints(*values, table=None):
            return self._constant(np.int64(values), table)

        def like(values):
            return add("CastLike", self._constant(np.float32(values)), source)

        def regrouped():
            lead = rng.choice([[-1], [1, -1], [-1, 1], [-1, 2], [2, -1], [2, 2, -1], [-1, 4]])
            first = ints(*lead, table=rng.choice([None, None, self.feeds]))
            last = add("Shape", source, start=-2)
            return add("Reshape", source, add("Concat", first, last, axis=0))

        def fed_rows():
            ends = ints(99, table=self.feeds)
            return add("Slice", source, ints(0), ends, ints(rng.choice([0, -1])))

        def masked():
            shape = rng.choice([[4], [4, 1], [4, 1, 1], [2, 1, 1, 4], [1, 1, 1, 1, 1], [8, 1, 4]])
            values = np.resize([rng.random() for _ in range(7)], shape)
            return add(rng.choice(["Add", "Mul", "Max"]), source, like(values))

        def permuted():
            rank = rng.randint(2, 4)
            return add("Transpose", source, perm=rng.sample(range(rank), rank))

        reader.input[port] = rng.choice(
            [
                regrouped,
                fed_rows,
                masked,
                permuted,
                lambda: add(rng.choice(["Identity", "Neg", "Tanh"]), source),
                lambda: add(rng.choice(["Mul", "Div"]), source, like(rng.choice([0.5, -2, 1, 0]))),
                lambda: add("CastLike", add("Cast", source, to=rng.choice([1, 6, 11])), source),
                lambda: add("Unsqueeze", source, ints(rng.choice([0, 1, -1, -3]))),
                lambda: add("Expand", source, ints(rng.choice([2, 4]), *[1] * rng.randint(0, 4))),
            ]
        )()
