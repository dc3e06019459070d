"""A quick, seeded slice of each fuzzer. A failure names the seed that repeats it."""

import random

import pytest

from tests.fuzz.campaign import KINDS, PARSERS
from tests.fuzz.mutations import mutate_bytes

pytestmark = pytest.mark.filterwarnings("ignore")
COUNTS = {"graph-json": 500, "single-op": 400, "onnx": 400, "model-file": 1200, "run-request": 500}


def check_seeds(count, make, check):
    for seed in range(count):
        try:
            check(make(random.Random(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.parametrize("kind", COUNTS)
def test_a_damaged_input_works_or_is_refused(kind):
    check_seeds(COUNTS[kind], *KINDS[kind])


@pytest.mark.parametrize("parser", ["protobuf", "program", "device-ids", "shape-flags"])
def test_damaged_bytes_parse_or_are_refused(parser):
    make_samples, check = PARSERS[parser]
    samples = make_samples()
    check_seeds(500, lambda rng: mutate_bytes(rng.choice(samples), rng), check)
