"""Who may reach the service, and what a request may cost it."""

import json
import re
import resource
import socket

import httpx
import pytest

from npuforge import Refused
from tests.farms import frozen
from tests.samples import X, adder, check_adder, codes
from tests.servers import Service, npuforge, wait_for


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    flags = (
        "--allowed-host proxy.example --stall-timeout 0.5 --max-upload 3MB --max-body 100kB "
        "--max-nodes 50 --max-queued 2 --workers 1 --devices 1 --device-wait 0.3 "
        "--compile-timeout 3 --run-timeout 1"
    )
    with Service(tmp_path_factory.mktemp("strict"), *flags.split()) as service:
        yield service


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "Proxy.Example"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Origin": "https://proxy.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "other.example@localhost"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(strict, headers, status):
    assert strict.http().get("/models", headers=headers).status_code == status


def test_unknown_routes_and_bad_parameters_get_problems(http):
    assert codes(http.get("/nothing")) == ["not_found"]
    assert codes(http.put("/compile")) == ["method_not_allowed"]
    assert codes(http.get("/jobs", params={"limit": "many"})) == ["invalid_field"]
    assert codes(http.get("/jobs/a%00b")) == ["not_found"]


def test_a_request_is_logged_with_its_id(http, service):
    answer = http.post("/compile", json=adder(), headers={"X-Request-Id": "find-me"})
    assert answer.headers["x-request-id"] == "find-me"

    def logged():
        entries = map(json.loads, service.log.read_text().splitlines())
        return {entry["event"] for entry in entries if entry["request_id"] == "find-me"}

    wait_for(lambda: logged() == {"job ended", "request"})


def test_every_reference_in_the_openapi_document_resolves(http):
    answer = http.get("/openapi.json")
    named = set(re.findall(r"#/components/schemas/([\w-]+)", answer.text))
    assert {"Graph", "Problem", "CompileReport"} <= named
    assert named <= answer.json()["components"]["schemas"].keys()


def test_bodies_and_graphs_are_bounded(strict):
    http = strict.http()
    assert http.post("/blobs", content=bytes(2_000_000)).status_code == 200
    assert codes(http.post("/blobs", content=bytes(3_000_001))) == ["body_limit"]
    assert codes(http.post("/blobs", content=iter([bytes(1_000_000)] * 4))) == ["body_limit"]
    assert http.post("/compile", content=bytes(100_001)).status_code == 413
    nodes = [{"op": "Relu", "inputs": ["x"], "outputs": [f"y{n}"]} for n in range(51)]
    answer = http.post("/compile", json=adder(nodes=nodes, outputs=["y0"]))
    assert answer.status_code == 422
    assert "50" in answer.text


def test_a_stalled_upload_is_given_up_and_leaves_no_file(strict):
    url = httpx.URL(strict.url)
    with socket.create_connection((url.host, url.port), timeout=30) as connection:
        head = b"POST /blobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2900000\r\n\r\n"
        connection.sendall(head + bytes(2_500_000))
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    assert not any((strict.data_dir / "blobs" / "drafts").iterdir())


def test_a_full_queue_says_when_to_come_back_and_a_stuck_compile_is_stopped(strict):
    client, http = strict.client(), strict.http()
    with frozen([client.workers()[0]["pid"]]):
        stuck, waiting = client.submit(adder()), client.submit(graph := adder())
        answer = http.post("/compile", json=adder())
        assert (answer.status_code, answer.headers["retry-after"]) == (429, "1")
        check_adder(client.compile(later := adder()), later)
    assert [fault["code"] for fault in stuck.status()["error"]["errors"]] == ["time_limit"]
    check_adder(waiting.result(), graph)


def test_a_stuck_run_is_stopped_and_with_no_device_a_run_gets_503(strict):
    client, http = strict.client(), strict.http()
    model = client.compile(graph := adder())
    inputs = {"inputs": {"x": {"dtype": "float32", "shape": [2, 2], "data": X.tolist()}}}
    with frozen([client.devices()[0]["pid"]]):
        assert codes(http.post(f"{model.path}/run", json=inputs)) == ["time_limit"]
    client.drain_device("0:0:0")
    answer = http.post(f"{model.path}/run", json=inputs)
    assert (answer.status_code, codes(answer)) == (503, ["no_healthy_device"])
    client.restore_device("0:0:0")
    wait_for(lambda: client.devices()[0]["state"] == "ready")
    check_adder(model, graph)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_disk_that_fills_refuses_new_work_and_damages_nothing(strict):
    client, http = strict.client(), strict.http()
    model = client.compile(graph := adder())
    unlimited = resource.prlimit(strict.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(strict.process.pid, resource.RLIMIT_FSIZE, (4096, unlimited[1]))
    try:
        for answer in http.post("/blobs", content=b"1" * 9999), http.post("/compile", json=adder()):
            assert (answer.status_code, codes(answer)) == (507, ["storage_full"])
        check_adder(model, graph)
    finally:
        resource.prlimit(strict.process.pid, resource.RLIMIT_FSIZE, unlimited)
    assert not any((strict.data_dir / "blobs" / "drafts").iterdir())
    check_adder(client.compile(graph := adder()), graph)


def test_a_second_server_on_one_folder_refuses_to_start(strict):
    second = npuforge("serve", "--port", 0, "--data-dir", strict.data_dir)
    assert second.returncode == 1
    assert "Another npuforge server" in second.stderr


def test_once_a_token_exists_it_is_required_on_loopback_too(strict):
    folder = "--data-dir", strict.data_dir
    token = npuforge("tokens", "create", "laptop", *folder).stdout.strip()
    assert codes(strict.http().get("/models")) == ["missing_token"]
    assert strict.http(token).get("/whoami").json() == {"name": "laptop", "role": "compiler"}
    for file in strict.data_dir.glob("npuforge.db*"):
        assert token.encode() not in file.read_bytes()

    assert npuforge("tokens", "revoke", "laptop", *folder).returncode == 0
    assert codes(strict.http(token).get("/models")) == ["invalid_token"]
    assert strict.http().get("/models").status_code == 401


def test_work_beyond_the_memory_limits_is_refused_and_the_service_carries_on(start_service):
    flags = "--workers", 1, "--devices", 1, "--compile-memory", "400MB", "--device-memory", "400MB"
    service = start_service(*flags)
    client, http = service.client(), service.http()
    # Each empty list takes 3 bytes to send, and over 50 to hold.
    assert codes(http.post("/compile", content=b"[%b[]]" % (b"[]," * 8_000_000))) == [
        "memory_limit"
    ]
    size = {"name": "size", "dtype": "int64", "shape": [3], "data": [200_000_000, 2, 2]}
    nodes = [{"op": "Expand", "inputs": ["x", "size"], "outputs": ["y"]}]
    with pytest.raises(Refused) as refusal:
        client.compile(adder(constants=[size], nodes=nodes)).run({"x": X})
    assert refusal.value.codes <= {"memory_limit", "out_of_memory"}
    check_adder(client.compile(graph := adder()), graph)
