"""Compile a model for every chip of a running service, and compare the estimates.

python examples/compare_targets.py examples/mlp.json
python examples/compare_targets.py bert.onnx batch=1 sequence=128
"""

import sys
from collections import Counter

from npuforge import Client

path, *bindings = sys.argv[1:]
dims = {name: int(size) for name, size in (binding.split("=") for binding in bindings)}
options = {"dims": dims} if dims else {}

with Client() as client:
    jobs = {t["name"]: client.submit(path, target=t["name"], **options) for t in client.targets()}
    for target, job in jobs.items():
        model = job.result()
        engines = Counter(row["engine"] for row in model.assignments if row["engine"])
        print(f"{target:12} {model.summary['estimated_latency_us']:12,.1f} us  {dict(engines)}")
