"""ONNX's backend node tests, run through `npuforge.onnx_backend`.

`python -m tests.conformance.node_tests` prints the counts, and each failure.
"""

import tomllib
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from npuforge import onnx_backend
from schemas.problems import Refusal

_GROUPS = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["group"]
KNOWN_FAILURES = {name: group["verdict"] for group in _GROUPS for name in group["tests"]}


@dataclass
class Outcome:
    plain: bool
    """All of its inputs and outputs are numeric tensors, given as numpy arrays."""
    verdict: str
    """`passes`, `refused`, `differs`, `crashes`, or `chance` where it ran and cannot be judged."""
    detail: str = ""
    on_host: frozenset[str] = frozenset()
    """The ops that were placed on host_cpu."""


def as_python(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def compare(actual, expected, case):
    """ONNX's own comparison, which we apply to each tensor so that lengths and Nones count too."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            compare(got, as_python(wanted), case)
    elif isinstance(expected, np.ndarray):
        Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)
    else:
        assert actual == expected


def is_plain(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    data = [value for data_set in case.data_sets for side in data_set for value in side]
    return all(port.type.HasField("tensor_type") for port in ports) and all(
        isinstance(value, np.ndarray | np.generic) and value.dtype != object for value in data
    )


def run_case(case):
    plain = is_plain(case)
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            outputs = prepared.run([as_python(value) for value in inputs])
            if KNOWN_FAILURES.get(case.name) == "chance":
                return Outcome(plain, "chance")
            compare(outputs, expected, case)
    except Refusal as refusal:
        return Outcome(plain, "refused", str(refusal))
    except AssertionError as error:
        return Outcome(plain, "differs", str(error))
    except Exception as error:
        return Outcome(plain, "crashes", repr(error))
    on_host = {row["op"] for row in prepared.assignments if row["engine"] == "host_cpu"}
    return Outcome(plain, "passes", on_host=frozenset(on_host))


def run_all():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow on purpose.
        cases = load_model_tests(kind="node")
    return {case.name: run_case(case) for case in cases}


if __name__ == "__main__":
    outcomes = run_all()
    for name, outcome in outcomes.items():
        if outcome.verdict != "passes":
            print(name, outcome.verdict, " ".join(outcome.detail.split())[:300])
    passed = [outcome for outcome in outcomes.values() if outcome.verdict == "passes"]
    print(f"{len(passed)} of {len(outcomes)} pass")
    on_device = sum(outcome.plain and not outcome.on_host for outcome in passed)
    plain = sum(outcome.plain for outcome in outcomes.values())
    print(f"{on_device} of the {plain} on plain tensors pass with no node on host_cpu")
