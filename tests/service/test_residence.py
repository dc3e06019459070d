"""What a device holds from one run to the next."""

import resource

import psutil

from service.settings import MachineSettings
from service.work.workshop import ModelParcel, Residence
from tests.samples import check_linear, linear


def test_small_models_do_not_pile_up(tmp_path):
    class Tiny:
        nbytes = 0

    residence = Residence(MachineSettings(data_dir=tmp_path), watch=None)
    for n in range(1000):
        residence.admit(ModelParcel(str(n), None, []), Tiny)
    assert list(residence.models) == [str(n) for n in range(744, 1000)]


def test_a_device_may_open_many_files_and_lets_go_of_deleted_ones(start_service):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1] - 1, limits[1]))
    try:
        client = start_service("--workers", 1, "--devices", 1).client()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    device = psutil.Process(client.devices()[0]["pid"])
    assert device.rlimit(resource.RLIMIT_NOFILE)[0] == limits[1]

    for _ in range(3):
        proto, weights = linear()
        check_linear(model := client.compile(proto, dims={"batch": 1}), weights)
        assert sum("/blobs/" in region.path for region in device.memory_maps()) == 1
        model.delete()
        client.delete_blob(client.upload(proto.SerializeToString()))
