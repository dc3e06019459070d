"""A quick, seeded slice of the damaged requests."""

from tests.fuzz.traffic import LIMITS, Traffic, processes


def test_damaged_requests_get_problems_and_end_no_process(start_service):
    with start_service(*LIMITS).http() as http:
        traffic = Traffic(http)
        before = processes(http) - {None}
        outcomes = {seed: traffic.send(seed) for seed in range(400)}
        assert {seed: outcome for seed, outcome in outcomes.items() if outcome[2]} == {}
        assert {200, 400, 404, 422} <= {status for _, status, _ in outcomes.values()}
        assert before and before <= processes(http)
