"""Seeded cases against the engine's readers.

`python -m tests.fuzz.campaign KIND SECONDS [FIRST_SEED]` prints each kind of fault with its seed.
"""

import itertools
import random
import resource
import signal
import sys
import time
import traceback
import warnings

from tests.fuzz import cases, checks

KINDS = {
    "graph-json": (cases.graph_json, checks.check_graph_json),
    "single-op": (cases.single_op, checks.check_graph_json),
    "onnx": (cases.onnx_file, checks.check_onnx),
    "onnx-nodes": (cases.onnx_node_file, checks.check_onnx),
    "model-file": (cases.model_file, checks.check_model_file),
    "run-request": (cases.run_request, checks.check_run_request),
}
PARSERS = {
    "protobuf": (cases.sound_onnx_files, checks.check_protobuf_walk),
    "onnx": (cases.sound_onnx_files, checks.check_onnx),
    "model-file": (cases.sound_model_files, checks.check_model_file),
    "program": (cases.sound_programs, checks.check_program),
    "device-ids": (lambda: [b"0:0:0", b"0:0~1:2~3:0, 1:0:0"], checks.check_device_ids),
    "shape-flags": (lambda: [b"a=1,b=2", b"x=[1x3]", b"x:1,-1;y:2~4"], checks.check_shape_flags),
}
"""Sound samples for fuzzers that know only bytes, and the check."""
_CPU_SECONDS_A_CASE = 1.5


class Hang(BaseException):
    """No handler of the engine's may take it for a kernel's failure."""


def _interrupt(*_):
    raise Hang


def main(kind, seconds, first_seed=0):
    make, check = KINDS[kind]
    make(random.Random(0))
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, resource.RLIM_INFINITY))
    signal.signal(signal.SIGPROF, _interrupt)
    end, seen = time.monotonic() + float(seconds), set()
    for count, seed in enumerate(itertools.count(int(first_seed)), 1):  # noqa: B007
        data = make(random.Random(seed))
        try:
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_A_CASE)
            check(data)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, Hang) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            frames = traceback.extract_tb(error.__traceback__)
            ours = [
                f for f in frames if "site-packages" not in f.filename and f.name != "_interrupt"
            ]
            places = [f"{f.filename.rpartition('/')[2]}:{f.lineno}" for f in ours[-4:]]
            if (key := (type(error), places[-1])) not in seen:
                seen.add(key)
                print(f"{kind} {seed}: {error!r:.200} at {' '.join(places)}", flush=True)
        if time.monotonic() > end:
            break
    print(f"{kind}: {count} cases, {len(seen)} kinds of fault")
    return bool(seen)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
