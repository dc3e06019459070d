"""What can go wrong for a user of the client."""

from typing import Any


class NpuforgeError(Exception):
    pass


class Unreachable(NpuforgeError):
    """The service gave no answer."""


class Refused(NpuforgeError):
    """The service answered with a problem document."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        self.status: int = problem["status"]
        self.errors: list[dict[str, Any]] = problem.get("errors", [])
        """Each has a `code` and a `message`, and a `node` where one is at fault."""

    @property
    def codes(self) -> set[str]:
        return {fault["code"] for fault in self.errors}

    def lines(self) -> list[str]:
        faults = [
            f"  {fault['node']}: {fault['message']}"
            if fault.get("node")
            else f"  {fault['message']}"
            for fault in self.errors
        ]
        return [self.problem["title"], *faults]

    def __str__(self) -> str:
        return "\n".join(self.lines())
