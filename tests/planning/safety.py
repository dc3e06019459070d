"""A check of plans by brute force, which is neither the planners' way nor the verifier's."""

from itertools import combinations

from engines.model.views import describe_plan


def assert_safe(built):
    """In the plans that users read, all uses of the same bytes come in a sure order."""
    for plan in describe_plan(built.program).submodels:
        _assert_safe(plan)


def _assert_safe(plan):
    tasks, before, latest, users = plan.tasks, [], {}, {}
    for index, task in enumerate(tasks):
        direct = task.after + latest.get(task.stream, [])
        before.append(set(direct).union(*(before[earlier] for earlier in direct)))
        latest[task.stream] = [index]
        for buffer in {*task.reads, *task.writes}:
            earlier = users.setdefault(buffer, [])
            writers = {other for other in earlier if buffer in tasks[other].writes}
            assert (set(earlier) if buffer in task.writes else writers) <= before[index]
            if buffer in task.reads:
                assert writers or plan.buffers[buffer].kind in ("input", "weight")
            earlier.append(index)
        for body in task.bodies:
            _assert_safe(body)

    def precedes(first, second):
        return all(
            a in before[b] or (a == b and (first, second) in tasks[a].in_place)
            for a in users[first]
            for b in users[second]
        )

    placed = [(n, b) for n, b in enumerate(plan.buffers) if b.offset is not None and b.size]
    for (m, a), (n, b) in combinations(placed, 2):
        if a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            assert precedes(m, n) or precedes(n, m), (a, b)
