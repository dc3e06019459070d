"""Replicas, standbys and models that span devices."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from npuforge import Refused
from tests.catalog.workbench import HEAD, call
from tests.farms import frozen
from tests.samples import X, adder, check_adder, check_linear, echo, linear
from tests.servers import send_signal, wait_for


def with_standby(farm):
    graph = adder(logic_device_id=farm.primary, redundant_logic_device_id=farm.standby)
    return farm.admin.compile(graph), graph


def await_run_on(farm, device_id):
    wait_for(lambda: farm.device(device_id)["queue"])
    # On a farm, the order has yet to reach the device.
    time.sleep(0.3)


def test_no_run_fails_when_the_primary_is_killed_under_a_stream(farm):
    model, graph = with_standby(farm)
    assert check_adder(model, graph).devices == [farm.primary]
    wait_for(lambda: model.id in farm.device(farm.standby)["models"])

    def stream():
        devices = []
        while devices[-1:] != [farm.primary] or farm.standby not in devices:
            devices += check_adder(model, graph).devices
            assert len(devices) < 20_000
        return devices

    pid = farm.device(farm.primary)["pid"]
    with ThreadPoolExecutor(3) as threads, frozen([pid]):
        streams = [threads.submit(stream) for _ in range(3)]
        wait_for(lambda: farm.device(farm.primary)["queue"] == 3)
        send_signal(pid)
    for finished in streams:
        assert finished.result()[0] == farm.standby
    assert farm.device(farm.primary)["pid"] != pid


def test_a_run_that_kills_its_device_is_tried_only_once_more(farm):
    model, graph = with_standby(farm)
    check_adder(model, graph)
    wait_for(lambda: model.id in farm.device(farm.standby)["models"])
    pids = {id: farm.device(id)["pid"] for id in (farm.primary, farm.standby)}
    with ThreadPoolExecutor(1) as thread, frozen(list(pids.values())):
        run = thread.submit(model.run, {"x": X})
        for id, pid in pids.items():
            await_run_on(farm, id)
            send_signal(pid)
    assert run.exception().codes == {"device_died"}
    check_adder(model, graph)


def test_replicas_take_turns(farm):
    model = farm.admin.compile(graph := adder(logic_device_id=f"{farm.primary},{farm.standby}"))
    devices = [check_adder(model, graph).devices[0] for _ in range(4)]
    assert devices[:2] == devices[2:]
    assert set(devices) == {farm.primary, farm.standby}


def test_each_submodel_runs_on_its_own_device(farm):
    graph = adder()
    graph["nodes"][0]["logic_device_id"] = farm.standby
    graph["nodes"][1]["logic_device_id"] = farm.primary
    assert check_adder(farm.admin.compile(graph), graph).devices == [farm.standby, farm.primary]


def test_an_unknown_device_fails_at_once(farm):
    model = farm.admin.compile(adder(logic_device_id="0:0:0~9"))
    with pytest.raises(Refused) as refusal:
        model.run({"x": X})
    assert (refusal.value.status, refusal.value.codes) == (422, {"unknown_device"})


def test_a_drained_primary_hands_over_until_it_is_restored(farm):
    model, graph = with_standby(farm)
    assert farm.admin.drain_device(farm.primary)["state"] == "draining"
    assert check_adder(model, graph).devices == [farm.standby]
    assert farm.admin.restore_device(farm.primary)["state"] == "ready"
    assert check_adder(model, graph).devices == [farm.primary]


def test_a_run_in_flight_outlives_its_model(farm):
    proto, weights = linear(256)
    model = farm.admin.compile(proto, dims={"batch": 1})
    with ThreadPoolExecutor(1) as thread, frozen([d["pid"] for d in farm.admin.devices()]):
        run = thread.submit(check_linear, model, weights)
        wait_for(lambda: any(device["queue"] for device in farm.admin.devices()))
        model.delete()
        digest = farm.admin.upload(proto.SerializeToString())
        assert farm.service.http().delete(f"/blobs/{digest}").status_code == 409
    run.result()


FATAL = """
import os
@custom_op("Harmless")
def harmless(x):
    return x
@custom_op("Fatal")
def fatal(x):
    os._exit(3)
@custom_op("FatalRule", shape=lambda x: os._exit(4))
def fatal_rule(x):
    return x
"""


def test_a_custom_op_that_kills_its_process_is_named(farm):
    farm.add_plugin("fatal", HEAD + FATAL)
    nodes = [
        {"op": "Harmless", "inputs": ["x"], "outputs": ["h"]},
        {"op": "Fatal", "inputs": ["h"], "outputs": ["y"]},
    ]
    with pytest.raises(Refused, match=r"Fatal failed: it killed .* status 3") as refusal:
        farm.admin.compile(adder(nodes=nodes)).run({"x": X})
    assert refusal.value.codes == {"kernel_failed"}
    with pytest.raises(Refused, match="in the custom op FatalRule"):
        farm.admin.compile(call("FatalRule"))
    check_adder(farm.admin.compile(graph := adder()), graph)


def test_large_tensors_reach_a_device_and_come_back(farm):
    tensors = {"x": np.arange(1_500_001, dtype=np.int32)}
    np.testing.assert_array_equal(
        farm.admin.compile(echo(tensors)).run(tensors)["x'"], tensors["x"]
    )
