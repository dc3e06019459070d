"""A quick, seeded slice of the damaged requests."""

from tests import farms
from tests.fuzz.traffic import LIMITS, Traffic, processes


def check_traffic(service):
    with service.http() as http:
        traffic = Traffic(http)
        before = processes(http) - {None}
        outcomes = {seed: traffic.send(seed) for seed in range(400)}
        assert {seed: outcome for seed, outcome in outcomes.items() if outcome[2]} == {}
        assert {200, 400, 404, 422} <= {status for _, status, _ in outcomes.values()}
        assert before and before <= processes(http)


def test_damaged_requests_get_problems_and_end_no_process(start_service):
    check_traffic(start_service(*LIMITS))


def test_the_same_holds_on_postgresql_s3_and_dask(tmp_path):
    farms.require_servers()
    with farms.several_machines(tmp_path, *LIMITS) as farm:
        farm.await_health()
        check_traffic(farm.service)
