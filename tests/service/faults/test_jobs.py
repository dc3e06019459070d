"""No accepted job is lost, none is done twice, and no client starves another."""

import asyncio
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime

import httpx
import numpy as np
import psutil
import pytest

from npuforge import Refused
from service.store.jobs import end_job
from tests.catalog.workbench import HEAD, call, scaling
from tests.samples import adder, check_adder, codes
from tests.servers import send_signal, wait_for

COMPILES = "npuforge_compiles_total"


def await_state(job, state):
    wait_for(lambda: job.status()["state"] == state)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_job_tells_its_stages_and_records_their_times(farm):
    with farm.frozen_workers():
        job = farm.admin.submit(graph := adder())
        events = job.events()
        assert next(events)["state"] == "queued"
    *_, last = events = list(events)
    status = job.status()
    assert last["state"] == status["state"] == "succeeded"
    assert status["attempts"] == 1
    assert (status["name"], status["target"], status["cached"]) == ("adder", "ascend910b2", False)
    assert status["queued_s"] >= 0
    assert len(status["stages_s"]) > 3
    assert {event["stage"] for event in events} & status["stages_s"].keys()
    check_adder(job.result(), graph)
    assert farm.admin.submit(graph).status()["result"]["cached"]
    assert codes(farm.service.http().delete(f"/jobs/{job.id}")) == ["job_ended"]


def test_200_jobs_of_16_clients_outlive_the_death_of_every_process(farm):
    clients = [farm.service.client(token) for token in farm.new_tokens(16)]
    work = [(clients[n % 16], adder()) for n in range(200)]

    jobs = []
    victims = [None, *farm.members[:1], *filter(None, [farm.scheduler]), farm.service]
    for index, victim in enumerate(victims):
        farm.await_health()
        batch = work[len(jobs) : 200 * (index + 1) // len(victims)]
        with farm.frozen_workers() as pids, ThreadPoolExecutor(16) as threads:
            jobs += threads.map(lambda item: item[0].submit(item[1]), batch)
            assert len(farm.admin.jobs("running")) == 2
            if victim:
                victim.kill()
            else:
                send_signal(pids[0])
        if victim:
            victim.start()
        # And a compile process in full flow, at no chosen moment.
        for pid in farm.busy_workers()[:1]:
            send_signal(pid)

    assert len(jobs) == 200
    for job, (_, graph) in zip(jobs, work, strict=True):
        check_adder(job.result(), graph)
    if not farm.members:
        assert all(map(is_gone, pids)), "the killed server left its workers behind"


def test_32_identical_requests_make_one_compile(farm):
    https = [farm.service.http(token) for token in farm.new_tokens(4)]
    graph, before = adder(), farm.service.metric(COMPILES)
    with ThreadPoolExecutor(32) as threads, farm.frozen_workers():
        answers = [threads.submit(https[n % 4].post, "/compile", json=graph) for n in range(32)]
        wait_for(lambda: len(farm.admin.jobs("running")) == 32)
    reports = [answer.result().json() for answer in answers]
    assert farm.service.metric(COMPILES) == before + 1
    assert [report["cached"] for report in reports].count(False) == 1
    for http in https:
        assert http.get(f"/models/{reports[0]['model_id']}").status_code == 200


def test_a_second_client_is_served_next_although_200_jobs_wait(farm):
    greedy, modest = map(farm.service.client, farm.new_tokens(2))
    with farm.frozen_workers() as pids:
        flood = [greedy.submit(adder()) for _ in range(202)]
        job = modest.submit(graph := adder())
        send_signal(pids[0], signal.SIGCONT)
        check_adder(job.result(), graph)
    started = {
        entry["job_id"]: datetime.fromisoformat(entry["created_at"]).timestamp() + entry["queued_s"]
        for entry in greedy.jobs() + modest.jobs()
        if entry["queued_s"] is not None
    }
    assert sum(start < started[job.id] for start in started.values()) == 2
    for entry in reversed(flood):
        with suppress(Refused):
            entry.cancel()


def test_one_waiters_cancel_spares_the_others_and_the_last_stops_the_compile(farm):
    first, second = map(farm.service.client, farm.new_tokens(2))
    with farm.frozen_workers():
        dropped, kept = first.submit(graph := adder()), second.submit(graph)
        await_state(kept, "running")
        dropped.cancel()
    check_adder(kept.result(), graph)
    assert dropped.status()["state"] == "cancelled"
    assert first.models() == []

    with farm.frozen_workers():
        before = farm.service.metric(COMPILES)
        alone = first.submit(adder())
        wait_for(lambda: farm.service.metric(COMPILES) > before)
        [pid] = farm.busy_workers()
        time.sleep(0.3)
        alone.cancel()
        wait_for(lambda: is_gone(pid))
    with pytest.raises(Refused, match="cancelled"):
        alone.result()


POISON = """
import os, signal
def rule(x):
    if os.path.exists({path!r}):
        with open({path!r}, "a") as deaths:
            deaths.write("x")
        os.kill(os.getpid(), signal.SIGKILL)
    return x.shape
@custom_op("Poison", shape=rule)
def poison(x):
    return x
"""


def test_a_job_that_kills_its_worker_is_tried_three_times_and_that_is_not_cached(farm, tmp_path):
    deaths = tmp_path / "deaths"
    farm.add_plugin("poison", HEAD + POISON.format(path=str(deaths)))
    deaths.touch()
    job = farm.admin.submit(call("Poison"))
    await_state(job, "failed")
    status = job.status()
    assert (status["attempts"], deaths.read_text()) == (3, "xxx")
    assert status["error"]["errors"][0]["code"] == "worker_died"
    deaths.unlink()
    assert not farm.admin.compile(call("Poison")).cached


def test_a_restart_is_not_a_try_and_a_compile_outlives_its_client(farm):
    model = farm.admin.compile(earlier := adder())
    graph = adder()
    with farm.frozen_workers():
        with pytest.raises(httpx.ReadTimeout):
            farm.service.http().post("/compile", json=graph, timeout=0.5)
        job = farm.admin.job(wait_for(lambda: farm.admin.jobs("running"))[0]["job_id"])
        farm.service.kill()
    farm.service.start()
    check_adder(job.result(), graph)
    assert job.status()["attempts"] == 1
    check_adder(model, earlier)
    assert farm.admin.compile(earlier).cached


def test_sigterm_lets_work_in_flight_finish_and_keeps_the_queue(farm):
    graphs = [adder() for _ in range(6)]
    with ThreadPoolExecutor(1) as thread:
        with farm.frozen_workers():
            waiting = thread.submit(farm.service.http().post, "/compile", json=adder())
            wait_for(farm.busy_workers)
            jobs = [farm.admin.submit(graph) for graph in graphs]
            farm.service.process.terminate()
            time.sleep(0.5)
        assert waiting.result().status_code == 200
    assert farm.service.wait() == 0
    farm.service.start()
    for job, graph in zip(jobs, graphs, strict=True):
        check_adder(job.result(), graph)


def test_a_large_graph_is_accepted_while_every_slot_is_taken(farm):
    graph = adder()
    padded = json.dumps(graph) + " " * 600_000
    with farm.frozen_workers():
        others = [farm.admin.submit(adder()) for _ in range(2)]
        headers = {"Prefer": "respond-async"}
        accepted = farm.service.http().post("/compile", content=padded, headers=headers, timeout=30)
        assert (accepted.status_code, accepted.json()["state"]) == (202, "queued")
    check_adder(farm.admin.job(accepted.json()["job_id"]).result(), graph)
    for job in others:
        job.result()


def test_a_cancel_whose_commit_went_unheard_still_ends_the_job(farm):
    with ThreadPoolExecutor(1) as thread, farm.frozen_workers():
        waiting = thread.submit(farm.service.http().post, "/compile", json=adder(), timeout=30)
        job_id = wait_for(lambda: farm.admin.jobs("running"))[0]["job_id"]
        with farm.opened_database() as database:
            asyncio.run(database.write(end_job, job_id, "cancelled"))
        for worker in farm.admin.workers():
            send_signal(worker["pid"], signal.SIGCONT)
    assert codes(waiting.result()) == ["job_cancelled"]


def test_a_queued_job_keeps_its_op_versions_through_a_restart(farm):
    farm.add_plugin("scale", scaling("Scale", 2))
    with farm.frozen_workers():
        job = farm.admin.submit(call("Scale"))
        farm.add_plugin("scale", scaling("Scale", 30))
        farm.service.kill()
    farm.service.start()
    x = np.ones((1, 4), np.float32)
    assert job.result().run({"x": x})["y"][0, 0] == 2
    assert farm.admin.compile(call("Scale")).run({"x": x})["y"][0, 0] == 30


def test_a_sigterm_to_the_whole_process_group_is_not_a_try(farm):
    with farm.frozen_workers():
        job = farm.admin.submit(graph := adder())
        await_state(job, "running")
        os.killpg(farm.service.process.pid, signal.SIGTERM)
    assert farm.service.wait() == 0
    farm.service.start()
    check_adder(job.result(), graph)
    assert job.status()["attempts"] == 1


def test_a_built_model_is_read_while_every_compile_slot_is_taken(farm, tmp_path):
    model = farm.admin.compile(graph := adder())
    with farm.frozen_workers(), farm.service.http() as http:
        jobs = [farm.admin.submit(adder()) for _ in range(3)]
        for view in (
            "plan",
            "profile",
            "trace",
            "kernels",
            "graph",
            "gates",
            "onnx",
            "report?gear=0",
        ):
            assert http.get(f"{model.path}/{view}").status_code == 200
        model.save(tmp_path / "model.npuf")
        check_adder(farm.admin.upload_model(tmp_path / "model.npuf"), graph)
    for job in jobs:
        job.result()
