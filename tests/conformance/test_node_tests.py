import pytest

from tests.conformance.node_tests import KNOWN_FAILURES, run_all

HOST_FAMILIES = ("Optional", "Sequence", "String", "Regex", "TfIdf", "ImageDecoder", "ai.onnx.")


def test_onnx_node_tests():
    """One test, so that the cases are generated once however the suite is shared out."""
    outcomes = run_all()
    failures = {name: o for name, o in outcomes.items() if o.verdict != "passes"}
    surprises = [
        f"{name} {outcome.verdict}: {outcome.detail}"
        for name, outcome in outcomes.items()
        if outcome.verdict != KNOWN_FAILURES.get(name, "passes")
    ]
    if surprises:
        pytest.fail("Not as known_failures.toml says:\n" + "\n".join(surprises))
    assert failures.keys() == KNOWN_FAILURES.keys()

    passed = [outcome for name, outcome in outcomes.items() if name not in failures]
    assert len(passed) >= 2150
    assert sum(outcome.plain and not outcome.on_host for outcome in passed) >= 1750
    # A branch or a loop is on the host only for the sequences and optionals inside it.
    on_host = {op for outcome in passed for op in outcome.on_host} - {"If", "Loop"}
    assert [op for op in on_host if not any(family in op for family in HOST_FAMILIES)] == []
