"""Seeded, damaged requests to every route of a service that this program starts on loopback.

`python -m tests.fuzz.traffic COUNT [FIRST_SEED]` sends ours, and
`python -m tests.fuzz.traffic schemathesis [FLAG...]` has schemathesis make them.
Under `.ci/with-farm` the service is a farm on PostgreSQL, S3 and Dask.
"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import numpy as np
import safetensors.numpy

from tests import farms
from tests.fuzz import cases
from tests.fuzz.mutations import HUGE, SMALL, TEXTS, mutate, mutate_bytes
from tests.servers import Service

_MEMORY = "--device-memory", "2GiB", "--compile-memory", "2GiB"
LIMITS = "--compile-timeout", 20, "--run-timeout", 5, "--log-level", "warning", *_MEMORY
_WORDS = [*TEXTS, *map(str, SMALL + HUGE), "1e999", "9" * 30, "true", "act", "fc1", "aicore"]
_WORDS += ["a\0b", random.Random(0).randbytes(4000).hex()]  # PostgreSQL holds and indexes neither.
_TYPES = ["application/json", "application/octet-stream", "application/x-www-form-urlencoded"]
_TYPES += ["multipart/form-data", "multipart/form-data; boundary=b", "text/plain; charset=x", ""]
_INPUTS = cases.example("mlp-inputs")["inputs"]
_X = {"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4]}
_MATRIX = {"dtype": "float16", "shape": [2, 2]}
_BODIES = {
    "verify": {"inputs": _INPUTS, "seed": 1, "tolerance": 0.1, "all_tensors": True},
    "tune-precision": {
        "samples": [_INPUTS],
        "tolerance": 0.1,
        "precision": "bf16",
        "max_builds": 2,
    },
    "infer": {"id": "1", "inputs": [_X], "outputs": [{"name": "y", "parameters": {}}]},
    "check": {"op": "Gemm", "inputs": [_MATRIX, _MATRIX], "attrs": {"transA": 1}, "outputs": 1},
    "{name}": cases.example("ops/scaled_silu"),
}


class Traffic:
    """Routes come from the OpenAPI document, and ids from what the service has accepted."""

    def __init__(self, http):
        self.http = http
        paths = http.get("/openapi.json").json()["paths"]
        self.routes = [(method.upper(), p, how) for p in paths for method, how in paths[p].items()]
        self.with_bodies = [route for route in self.routes if "requestBody" in route[2]]
        self.models, self.jobs = [], ["0" * 32]
        self.set_up()

    def set_up(self):
        mlp = json.dumps(cases.example("mlp"))
        self.blob = self.http.post("/blobs", content=mlp).json()["digest"]
        self.mlp = self.http.post("/compile", content=mlp).json()["model_id"]

    def send(self, seed):
        """The request's route, its status, and what is wrong with its answer."""
        rng = random.Random(seed)
        method, path, operation = rng.choice(rng.choice([self.routes, self.with_bodies]))
        url, query, headers = path, {}, {}
        for parameter in operation.get("parameters", []):
            name, word = parameter["name"], rng.choice(_WORDS)
            if parameter["in"] == "path":
                value = self._id(name, path, rng) if rng.random() < 0.9 else word or "?"
                url = url.replace(f"{{{name}}}", quote(value, safe=""))
            elif parameter["in"] == "query" and (parameter.get("required") or rng.random() < 0.4):
                query[name] = word
            elif parameter["in"] == "header" and rng.random() < 0.2:
                headers[name] = quote(word)
        body = self._body(path, headers, rng) if "requestBody" in operation else {}
        if body and rng.random() < 0.1:
            headers["Content-Type"] = rng.choice(_TYPES)
        try:
            response = self.http.request(method, url, params=query, headers=headers, **body)
        except httpx.TransportError as error:
            return f"{method} {path}", 0, repr(error)
        if response.is_success:
            self._follow(method, url, response)
        return f"{method} {path}", response.status_code, _fault(response)

    def _id(self, name, path, rng):
        if path.startswith("/ops"):
            return rng.choice(["ScaledSiLU", "ScaledSiLU", "Relu", "com.microsoft::Gelu"])
        known = {"job_id": self.jobs[-5:], "digest": [self.blob], "device_id": ["0:0:0"]}
        known["version"] = ["1"]
        return rng.choice(known.get(name) or [self.mlp] * 3 + self.models[-4:])

    def _body(self, path, headers, rng):
        last = path.rpartition("/")[2]
        stored = {"graph": self.blob, "options": rng.choice(cases.OPTIONS), "external_data": {}}
        if path in ("/compile", "/check"):
            if path == "/compile" and rng.random() < 0.1:
                headers["Prefer"] = "respond-async"
            if rng.random() < 0.3:
                options = json.dumps(mutate(stored["options"], rng) if rng.random() < 0.2 else {})
                return {"files": {"model": cases.onnx_file(rng)}, "data": {"options": options}}
            make = rng.choice([cases.graph_json, cases.single_op, None])
            return {"content": make(rng) if make else json.dumps(mutate(stored, rng))}
        if path in ("/models", "/blobs"):
            return {"content": cases.model_file(rng)}
        if last == "run" and rng.random() < 0.3:
            headers["Content-Type"] = "application/octet-stream"
            tensors = safetensors.numpy.save({"x": np.ones((2, 2), np.float32)})
            return {"content": mutate_bytes(tensors, rng)}
        if last == "run":
            return {"content": cases.run_request(rng)}
        sweep = stored | {"vary": {"dims.batch": [1, 2]}}
        document = sweep if last == "sweep" else _BODIES.get(last, {"version": "1"})
        content = json.dumps(mutate(document, rng) if rng.random() < 0.7 else document).encode()
        if last == "infer" and rng.random() < 0.2:
            headers["Content-Encoding"], content = "gzip", gzip.compress(content, mtime=0)
        return {"content": mutate_bytes(content, rng) if rng.random() < 0.1 else content}

    def _follow(self, method, url, response):
        """Keep new ids, and undo what would leave later requests nothing to work on."""
        if url.endswith("/drain"):
            self.http.post(url.replace("/drain", "/restore")).raise_for_status()
        elif method == "DELETE":
            self.set_up()
        elif method == "POST" and url in ("/compile", "/models"):
            answer = response.json()
            if "job_id" in answer:
                self.jobs.append(answer["job_id"])
            else:
                self.models.append(answer["model_id"])


def _fault(response):
    if response.status_code >= 500:
        return response.text[:300] or "no body"
    if response.status_code >= 400 and response.request.method != "HEAD":
        if response.headers.get("content-type") != "application/problem+json":
            return f"no problem document: {response.text[:200]}"
        problem = response.json()
        if problem["status"] != response.status_code or not problem["errors"]:
            return f"an incomplete problem: {problem}"
    elif "internal_error" in response.text:
        return f"an internal error in {response.text[:300]}"
    return None


def processes(http):
    farm = http.get("/workers").json()["workers"] + http.get("/devices").json()["devices"]
    return {process["pid"] for process in farm}


@contextmanager
def _service(folder):
    if not farms.DATABASE:
        with Service(folder, *LIMITS) as service:
            yield service
        return
    member = "--workers", 1, "--devices", 1, *_MEMORY
    with farms.several_machines(Path(folder), *LIMITS, member_flags=member) as farm:
        farm.await_health()
        yield farm.service


def main(count, *rest):
    with tempfile.TemporaryDirectory() as folder, _service(folder) as service:
        with service.http() as http:
            traffic, tally, faults = Traffic(http), Counter(), 0
            traffic.http.post(f"/models/{traffic.mlp}/run", json={"inputs": _INPUTS})
            before = processes(http)
            if count == "schemathesis":
                command = ["schemathesis", "run", f"{service.url}/openapi.json", *rest]
                flags = ["--checks", "not_a_server_error", "--exclude-path-regex", "drain$"]
                flags += ["--header", f"Authorization: Bearer {service.token}"]
                faults = subprocess.run(command + flags, cwd=folder).returncode
            else:
                first = int(rest[0]) if rest else 0
                for seed in range(first, first + int(count)):
                    route, status, fault = traffic.send(seed)
                    tally[status] += 1
                    if fault:
                        faults += 1
                        print(seed, route, status, fault, flush=True)
                print(f"{len(traffic.routes)} routes; by status: {dict(sorted(tally.items()))}")
            lost = before - processes(http) - {None}
        for line in service.log.read_text().splitlines():
            print(line[-900:])
    print(f"{faults} faults, {len(lost)} processes lost")
    return bool(faults or lost)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
