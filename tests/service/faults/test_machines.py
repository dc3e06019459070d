"""What only a farm of several machines can get wrong."""

import asyncio
import secrets
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import psutil
import pytest
from obstore.store import S3Store
from sqlalchemy import make_url

from npuforge import Refused
from service.errors import InvalidRequest
from service.farm.dask_setup import security_for
from service.store.database import upsert
from service.store.tables import devices
from tests.farms import DATABASE, frozen
from tests.samples import adder, check_adder, check_linear, codes, linear
from tests.servers import ROOT, Daemon, npuforge, wait_for

pytestmark = pytest.mark.parametrize("any_farm", ["several_machines"], indirect=True)


def variables_of(daemon):
    return {k: v for k, v in daemon.environment.items() if k.startswith(("NPUFORGE_", "AWS_"))}


def dask_client(farm):
    security = security_for(Path(farm.scheduler.environment["NPUFORGE_TLS_DIR"]))
    return distributed.Client(farm.scheduler.url, security=security, set_as_default=False)


def test_a_worker_joins_and_leaves_without_losing_its_job(farm, tmp_path):
    def orders_held(dask_worker):
        return dask_worker.state.executing_count

    variables = variables_of(farm.members[0])
    with (
        farm.frozen_workers() as old,
        Daemon(tmp_path, "worker", "--workers", 1, "--devices", 0, **variables) as worker,
    ):
        [pid] = wait_for(lambda: {row["pid"] for row in farm.admin.workers()} - set(old))
        with frozen([pid]):
            jobs = [farm.admin.submit(adder()) for _ in range(3)]
            with dask_client(farm) as dask:
                # An order that is still on its way would be turned back, and given to another.
                wait_for(lambda: sum(dask.run(orders_held).values()) == 3)
            worker.process.terminate()
            wait_for(lambda: len(farm.admin.workers()) == 2)
        assert worker.wait() == 0
        wait_for(lambda: "succeeded" in [job.status()["state"] for job in jobs])
    assert [(job.result(), job.status()["attempts"])[1] for job in jobs] == [1, 1, 1]


def test_the_standby_takes_over_from_a_machine_that_is_killed(farm):
    graph = adder(logic_device_id=farm.primary, redundant_logic_device_id=farm.standby)
    model = farm.admin.compile(graph)
    with ThreadPoolExecutor(1) as thread, frozen([farm.device(farm.primary)["pid"]]):
        run = thread.submit(check_adder, model, graph)
        wait_for(lambda: farm.device(farm.primary)["queue"])
        farm.members[0].kill()
        assert run.result().devices == [farm.standby]
    assert farm.device(farm.primary)["state"] == "dead"
    farm.members[0].start()


def test_a_machine_that_falls_silent_loses_its_job_and_joins_again(farm):
    with frozen([farm.members[0].process.pid]):
        with farm.frozen_workers():
            jobs = [(farm.admin.submit(graph), graph) for graph in (adder(), adder())]
        wait_for(lambda: all(job.status()["state"] == "succeeded" for job, _ in jobs), 120)
        assert farm.device(farm.primary)["state"] == "dead"
    farm.await_health()
    for job, graph in jobs:
        check_adder(job.result(), graph)


def test_a_worker_of_another_version_is_refused(farm, tmp_path):
    for package in "npuforge", "service", "engines", "schemas":
        shutil.copytree(ROOT / package, tmp_path / package)
    (tmp_path / "engines" / "newer.py").write_text("")
    variables = variables_of(farm.members[0]) | {"PYTHONPATH": str(tmp_path)}
    worker = npuforge("worker", "--workers", 1, cwd=tmp_path, **variables)
    assert worker.returncode == 1
    assert "another version" in worker.stderr


def test_a_second_api_server_refuses_to_start(farm, tmp_path):
    flags = "--port", 0, "--database", farm.database
    second = npuforge("serve", *flags, cwd=tmp_path, **variables_of(farm.service))
    assert second.returncode == 1
    assert "Another npuforge server is using this database" in second.stderr


def test_the_service_outlives_the_loss_of_its_database_connections(farm):
    import psycopg

    with psycopg.connect(farm.database, autocommit=True) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    check_adder(farm.admin.compile(graph := adder()), graph)


def test_a_damaged_object_is_never_served(farm):
    proto, weights = linear(256)
    content = proto.SerializeToString()
    digest = farm.admin.upload(content)
    variables = farm.service.environment
    keys = {name.lower(): value for name, value in variables.items() if name.startswith("AWS_")}
    store = S3Store.from_url(
        variables["NPUFORGE_STORE"], config=keys, client_options={"allow_http": True}
    )
    damaged = content[:9999] + b"?" + content[10_000:]
    store.put(digest, damaged)
    with pytest.raises(Refused, match="damaged"):
        farm.admin.connection.json("POST", "/compile", {"onnx": digest})
    check_linear(farm.admin.compile(proto, dims={"batch": 1}), weights)


def test_a_model_file_travels_between_machines(farm, tmp_path):
    proto, weights = linear(256)
    farm.admin.compile(proto, dims={"batch": 1}).save(tmp_path / "linear.npuf")
    check_linear(farm.admin.upload_model(tmp_path / "linear.npuf"), weights)


def test_nothing_listens_off_loopback_and_tls_is_not_optional(farm):
    for daemon in farm.service, farm.scheduler, *farm.members:
        sockets = psutil.Process(daemon.process.pid).net_connections()
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert farm.scheduler.url.startswith("tls://")


def test_what_postgresql_cannot_hold_is_refused_for_good(farm):
    with farm.opened_database() as database:
        for name in "a\0b", secrets.token_hex(4000):
            with pytest.raises(InvalidRequest):
                asyncio.run(database.write(upsert, devices, [{"id": name, "drained": False}]))


def test_the_scheduler_keeps_no_record_of_each_order(farm):
    def count_objects():
        import gc

        gc.collect()
        return len(gc.get_objects())

    model = farm.admin.compile(graph := adder())
    with dask_client(farm) as dask:
        counts = []
        for _ in range(2):
            for _ in range(150):
                check_adder(model, graph)
            counts.append(dask.run_on_scheduler(count_objects))
    assert counts[1] - counts[0] < 300


def test_an_accepted_job_waits_out_an_outage_of_the_database(farm):
    import psycopg

    name = make_url(farm.database).database
    with psycopg.connect(DATABASE, autocommit=True) as connection, farm.service.http() as http:
        with farm.frozen_workers():
            job = farm.admin.submit(graph := adder())
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            ended = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            connection.execute(ended, [name])
        try:
            assert codes(http.get("/readyz")) == ["database_unavailable"]
            assert codes(http.post("/compile", json=adder())) == ["database_unavailable"]
            time.sleep(0.5)  # The compile ends, and cannot be stored.
        finally:
            connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    check_adder(job.result(), graph)
    assert job.status()["attempts"] == 1
