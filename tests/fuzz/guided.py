"""Coverage-guided fuzzing of our own parsers, with atheris.

`python -m tests.fuzz.guided PARSER -max_total_time=60` takes any of libFuzzer's flags.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["engines", "schemas", "npuforge"]):
    from tests.fuzz.campaign import PARSERS

if __name__ == "__main__":
    samples, check = PARSERS[sys.argv.pop(1)]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus:
        for index, sample in enumerate(samples()):
            Path(corpus, str(index)).write_bytes(sample)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()
