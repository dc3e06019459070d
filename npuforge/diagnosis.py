"""The questions that a built model answers. Each answer is the API's, as a dict."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from npuforge.errors import Refused

Answer = dict[str, Any]
Send = Callable[[dict[str, Any]], Answer]


class Diagnosable(ABC):
    id: str
    summary: dict[str, Any]

    def explain(self, node: str | None = None, *, savings: bool = True) -> Answer:
        """The fallbacks by cause, cost and fix; or why one node has its engine and its kernel."""
        if node is None:
            return self._diagnose("explain", {"savings": savings})
        return self._diagnose("explain/node", {"name": node, "savings": savings})

    def verify(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        tolerance: float | None = None,
        seed: int = 0,
        all_tensors: bool = False,
        source: "Diagnosable | None" = None,
    ) -> Answer:
        """Run beside the unoptimised graph: this model's own, or that of `source`.

        Inputs that are left out are drawn from `seed`.
        """
        request = {"tolerance": tolerance, "seed": seed, "all_tensors": all_tensors}
        query = {"source": source.id} if source else {}
        return self._diagnose("verify", query, request | {"inputs": self._encoded(inputs or {})})

    def tune_precision(
        self,
        samples: Mapping[str, Any] | Iterable[Mapping[str, Any]] = (),
        **settings: Any,
    ) -> Answer:
        """Find a small set of nodes to keep in fp32. Compile with the answer's `options`.

        `samples` is one set of inputs, or several. The settings are `tolerance`, `precision`,
        `seed` and `max_builds`.
        """
        sets = [samples] if isinstance(samples, Mapping) else samples
        return self._diagnose(
            "tune-precision", {}, settings | {"samples": list(map(self._encoded, sets))}
        )

    def diff(self, other: "Diagnosable") -> Answer:
        """What changes from this build to `other`."""
        return self._diagnose(f"diff/{other.id}", {})

    def gates(
        self,
        *,
        forbid: Iterable[str] = (),
        max_latency_us: float | None = None,
        max_arena_bytes: int | None = None,
    ) -> Answer:
        """Whether the model keeps these limits, and the offenders if not."""
        limits = {"max_latency_us": max_latency_us, "max_arena_bytes": max_arena_bytes}
        engines = [forbid] if isinstance(forbid, str) else list(forbid)
        return self._diagnose("gates", limits | {"forbid": engines})

    @abstractmethod
    def _diagnose(self, route: str, query: dict[str, Any], body: Answer | None = None) -> Answer:
        """Ask what the route under /models/{id} answers."""

    def _encoded(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        from npuforge.tensors import as_arrays, fits_safetensors, to_json_tensor

        return {
            name: {
                "dtype": array.dtype.name,
                "shape": array.shape,
                "base64": base64.b64encode(array.tobytes()).decode(),
            }
            if fits_safetensors("", array.dtype.name)
            else to_json_tensor(array)
            for name, array in as_arrays(inputs, self.summary["inputs"]).items()
        }


def check_with_data(send_source: Callable[[Send], Answer], check: Send) -> Answer:
    """A check reports missing data files where a compile is refused for them. Fetch them alike."""
    reports: list[Answer] = []

    def send(request: dict[str, Any]) -> Answer:
        reports.append(report := check(request))
        if report["external_data"]:
            raise Refused({"title": "", "status": 422, "errors": report["blockers"]})
        return report

    try:
        return send_source(send)
    except Refused as refusal:
        if "missing_external_data" not in refusal.codes:
            raise
        return reports[-1]
