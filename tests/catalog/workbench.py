"""An op store over a folder, and compiles against it, in this process."""

from pathlib import Path
from textwrap import dedent

import numpy as np

from engines.catalog.isolation import Isolation
from engines.catalog.store import OpStore
from schemas.ops import GraphOp
from tests import support

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = "import numpy as np\nfrom npuforge.plugin import *\n"
"""So a test's own code starts on line 3."""
X = np.array([[1, -2, 3, 4]], np.float32)


def scaling(name, factor):
    return f"{HEAD}@custom_op({name!r})\ndef kernel(x):\n    return x * {factor}\n"


def chain(*ops, **fields):
    """The definition of a float op whose body is these unary ops in turn."""
    names = ["x", *(f"t{index}" for index in range(len(ops) - 1)), "y"]
    return {
        "inputs": [{"name": "x", "type": "T"}],
        "outputs": [{"name": "y", "type": "T"}],
        "types": {"T": ["float16", "float32"]},
        "body": [
            {"op": op, "inputs": [source], "outputs": [result]}
            for op, source, result in zip(ops, names, names[1:], strict=False)
        ],
    } | fields


def call(op, attrs=None, x=("float32", [1, 4]), **hints):
    return support.graph({"x": x}, [support.node("y", op, "x", attrs=attrs, **hints)], "y")


class Bench:
    def __init__(self, folder, time_limit_s=20, **more):
        self.folder = folder
        folder.mkdir()
        self.store = OpStore(folder, Isolation(time_limit_s, "fork"), **more)
        self.store.initialize()

    def write(self, **files):
        for name, text in files.items():
            (self.folder / f"{name}.py").write_text(text)
        return self.store.refresh()

    def load(self, code):
        change = self.write(plugin=HEAD + dedent(code).lstrip("\n"))
        assert not change.errors

    def put(self, name, definition):
        return self.store.put(name, GraphOp.model_validate(definition))[1]

    @property
    def tools(self):
        return support.toolchain().with_custom(self.store.snapshot.entries)

    def build(self, model, **options):
        return support.build(model, tools=self.tools, **options)

    def faults(self, model, **options):
        return support.faults(model, tools=self.tools, **options)

    def factor(self, op):
        """What an op that scales its input scales it by."""
        return self.build(call(op)).run({"x": X})["y"][0, 0]
