"""Small graphs that compilers get wrong. Each file's first line says what must hold."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_same, build

CASES = sorted((Path(__file__).parent / "cases").glob("*.onnxtxt"))
OPTIONS = [
    {},
    {"disable_passes": ["all"]},
    {"target": "ascend310p3", "max_streams": 1},
    {"target": "ascend910a", "exclude_engines": ["local", "aicpu"]},
]


def arrays(tensors):
    return {
        name: np.array(t["data"], t["dtype"]).reshape(t["shape"]) for name, t in tensors.items()
    }


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "default")
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, options):
    case = json.loads(path.with_suffix(".json").read_text())
    outputs = build(path.read_text(), **options).run(arrays(case["inputs"]))
    assert_same(outputs, arrays(case["outputs"]), case["rtol"], case["atol"])
