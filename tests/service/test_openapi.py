"""The OpenAPI document's examples work, and it knows every error."""

import json
import re

import jsonschema
import pytest

from service.api.error_codes import STATUSES
from tests.exporters.exporting import to_onnx
from tests.servers import ROOT

IN_REPORTS = {"forbidden_engine", "max_arena", "max_latency", "seeded_inputs"}
"""Findings in answers that succeed."""
_CODE = re.compile(r'(?:\b(?!Cube)[A-Z]\w+\.of\(|\bcode=|\b_unsound\(|\b_fault\()\s*"([a-z_]+)"')


@pytest.fixture(scope="module")
def document(http):
    return http.get("/openapi.json").json()


def operations(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method, path, operation


def validate(value, content, document):
    jsonschema.validate(value, content["schema"] | {"components": document["components"]})


def test_every_code_in_the_source_is_listed():
    files = [
        path for part in ("engines", "schemas", "service") for path in (ROOT / part).rglob("*.py")
    ]
    raised = {code for path in files for code in _CODE.findall(path.read_text())}
    listed = {code for status in STATUSES.values() for code in status.codes.split()}
    assert len(raised) > 80
    assert raised - listed - IN_REPORTS == set(), "Add them to service/api/error_codes.py"


def test_every_route_and_parameter_is_described(document):
    ids = [operation["operationId"] for _, _, operation in operations(document)]
    assert len(set(ids)) == len(ids)
    for _, path, operation in operations(document):
        assert operation.get("description"), path
        for parameter in operation.get("parameters", ()):
            assert parameter.get("description"), (path, parameter["name"])


def test_each_json_body_has_examples_that_work(document, client, http):
    body = document["paths"]["/compile"]["post"]["requestBody"]["content"]["application/json"]
    graph = body["examples"]["graph JSON"]["value"]
    model_id, digest = client.compile(graph).id, client.upload(to_onnx(graph).SerializeToString())
    for method, path, operation in operations(document):
        content = operation.get("requestBody", {}).get("content", {}).get("application/json")
        for example in content["examples"].values() if content else ():
            validate(example["value"], content, document)
            if path.startswith("/ops/{name}"):
                continue  # The shared service's ops stay as they are.
            sent = re.sub("[0-9a-f]{64}", digest, json.dumps(example["value"]))
            url = path.format(model_id=model_id, name=model_id, version=1)
            answer = http.request(method, url, json=json.loads(sent))
            assert answer.status_code == 200, (path, answer.text)
            promised = operation["responses"]["200"]["content"]["application/json"]
            validate(answer.json(), promised, document)
            validate(promised.get("example", answer.json()), promised, document)


def test_a_refusal_has_a_status_and_a_code_that_its_route_lists(document, http):
    seen = set()
    for method, path, operation in operations(document):
        if "{" in path or "requestBody" in operation:
            answer = http.request(method, re.sub(r"\{[^}]+\}", "absent", path), content=b"{")
            if answer.status_code >= 400 and answer.content:
                assert str(answer.status_code) in operation["responses"], path
                listed = document["components"]["responses"][f"Problem{answer.status_code}"]
                assert f"`{answer.json()['errors'][0]['code']}`" in listed["description"], path
                seen.add(answer.status_code)
    assert seen >= {400, 404}
