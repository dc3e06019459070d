"""What /metrics reports. No label names a client, a model or a node."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._histogram("request", "HTTP requests", "method", "route", "status")
        self.queued = self._histogram("job_queued", "Time from submission to a compile slot")
        self.stages = self._histogram("compile_stage", "Time in each stage of a compile", "stage")
        self.compile_time = self._histogram("compile", "Time of the compiles that succeeded")
        self.compiles = self._counter("compiles", "Compiles that were started")
        self.cache_hits = self._counter("cache_hits", "Requests served by another's compile")
        self.jobs_ended = self._counter("jobs_ended", "Jobs that ended", "state")
        self.runs = self._counter("runs", "Runs that succeeded")
        self.deaths = self._counter("process_deaths", "Processes that died at work", "kind")
        self.jobs = self._gauge("jobs", "Unfinished jobs")
        self.workers = self._gauge("workers", "Compile slots")
        self.devices = self._gauge("devices", "Simulated devices")

    def _histogram(self, name: str, text: str, *labels: str) -> Histogram:
        name = f"npuforge_{name}_seconds"
        return Histogram(name, text, labels, registry=self.registry, buckets=_SECONDS)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"npuforge_{name}", text, labels, registry=self.registry)

    def _gauge(self, name: str, text: str) -> Gauge:
        return Gauge(f"npuforge_{name}", text, ["state"], registry=self.registry)
