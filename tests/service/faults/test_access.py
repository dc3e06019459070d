"""Every route, with no token, too weak a role, and another client's ids."""

import re
import secrets
from collections import defaultdict

import pytest

from npuforge import Refused
from tests.samples import adder, check_linear, codes, linear

PUBLIC = {"/access", "/healthz", "/readyz", "/schemas/graph.json"}
PUBLIC |= {"/v2/health/live", "/v2/health/ready"}
ADMINS_ONLY = ("/devices/", "/ops/")
CHANGES_NOTHING = {"/ops/check", "/v2/repository/index"}


def routes(http):
    paths = http.get("/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_every_route_checks_the_token_the_role_and_the_owner(farm):
    name = secrets.token_hex(4)
    tokens = farm.make_tokens((name, "compiler"), (name, "viewer"), (f"{name}-2", "compiler"))
    owner, viewer, stranger = map(farm.service.http, tokens)
    nobody = farm.service.http()
    del nobody.headers["Authorization"]

    client, content = farm.service.client(tokens[0]), linear()[0].SerializeToString()
    job = client.submit(content, dims={"batch": 1})
    secret_ids = {"job_id": job.id, "model_id": job.result().id, "digest": client.upload(content)}
    secret_ids["other_id"] = model_id = secret_ids["model_id"]
    ids = defaultdict(lambda: "anything", secret_ids, device_id=farm.primary, version=1)

    assert len(routes(nobody)) > 20
    for method, template in routes(nobody):
        template = re.sub(r"^/v2/models/{name}", "/v2/models/{model_id}", template)
        path, route = template.format_map(ids), f"{method} {template}"
        if template in PUBLIC:
            assert nobody.request(method, path).status_code == 200, route
            continue
        assert nobody.request(method, path).status_code == 401, route
        assert farm.service.http("wrong").request(method, path).status_code == 401, route

        if method not in ("GET", "HEAD") and template not in CHANGES_NOTHING:
            assert viewer.request(method, path).status_code == 403, route
            if template.startswith(ADMINS_ONLY):
                assert owner.request(method, path).status_code == 403, route

        if secret_ids.keys() & set(re.findall(r"{(\w+)}", template)):
            assert stranger.request(method, path).status_code == 404, route
            if method in ("GET", "HEAD"):
                for allowed in viewer, farm.service.http():
                    assert allowed.request(method, path).status_code not in (401, 403, 404), route
        elif method == "GET" or template in CHANGES_NOTHING:
            listed = stranger.request(method, path).text
            assert not any(id in listed for id in [*secret_ids.values(), '"name":"linear"']), route

    # Beside a model of one's own, and by its name.
    own = farm.service.client(tokens[2]).compile(adder()).path
    assert codes(stranger.get(f"{own}/diff/{model_id}")) == ["unknown_model"]
    assert codes(stranger.post(f"{own}/verify?source={model_id}")) == ["unknown_model"]
    assert codes(stranger.get("/v2/models/linear")) == ["unknown_model"]
    assert codes(stranger.delete(f"/models/{model_id}?owner={name}")) == ["unknown_model"]


def test_a_digest_gives_no_access_and_the_same_bytes_share_the_build(farm):
    first, second = map(farm.service.client, tokens := farm.new_tokens(2))
    proto, weights = linear()
    model = first.compile(proto, dims={"batch": 1})
    digest = first.upload(proto.SerializeToString())
    check_linear(model, weights)
    assert not any(device["models"] for device in second.devices())

    http = farm.service.http(tokens[1])
    tensor = {"dtype": "float32", "shape": [2, 2], "blob": digest}
    borrower = adder(constants=[{"name": "amount", **tensor}])
    first.compile(borrower)
    for path, body in [
        ("/compile", {"onnx": digest, "options": {"dims": {"batch": 1}}}),
        ("/compile", {"graph": digest}),
        ("/compile", borrower),
        ("/check", {"onnx": digest}),
        ("/sweep", {"onnx": digest}),
        (f"{second.compile(adder()).path}/verify", {"inputs": {"x": tensor}}),
        (f"{second.compile(adder()).path}/run", {"inputs": {"x": tensor}}),
    ]:
        assert codes(http.post(path, json=body)) == ["unknown_blob"]

    shared = second.compile(proto, dims={"batch": 1})
    assert (shared.id, shared.cached) == (model.id, True)
    model.delete()
    with pytest.raises(Refused, match="no model"):
        check_linear(model, weights)
    check_linear(shared, weights)
