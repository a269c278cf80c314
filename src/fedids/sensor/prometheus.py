"""The sensor's vitals as Prometheus metrics, on loopback only."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from fedids.errors import FedidsError
from fedids.sensor.health import Vitals

_COUNTERS = {
    "flows": "Flows judged",
    "flagged": "Flows flagged, silenced or not",
    "silenced": "Flagged flows that an allow rule silenced",
    "incidents": "Incidents opened",
    "packets": "IP packets captured",
    "drops": "Packets that the kernel dropped",
    "evictions": "Flows ended early because the table was full",
    "unreadable": "Packets or lines that gave no flow",
}


class _Vitals(Collector):
    def __init__(self, read: Callable[[], Vitals]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        vitals = self._read()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"fedids_{name}", meaning, vitals.counts[name])
        yield GaugeMetricFamily("fedids_false_alarm_budget", "The share of benign flows to be flagged", vitals.budget)
        yield GaugeMetricFamily("fedids_model_age_seconds", "Time since the model was written", vitals.model_age_s)
        yield GaugeMetricFamily("fedids_stale_files", "Changed files that could not be loaded", vitals.stale_files)
        yield GaugeMetricFamily("fedids_state_kept", "1 if the state could be saved", vitals.is_state_kept)
        yield InfoMetricFamily("fedids_model", "The model in use", {"sha256": vitals.model_sha256})


@contextmanager
def serve_metrics(port: int, read: Callable[[], Vitals]) -> Iterator[None]:
    """Answer scrapes from another thread, which calls `read`."""
    registry = CollectorRegistry()
    registry.register(_Vitals(read))
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise FedidsError(
            f"Cannot serve metrics on 127.0.0.1:{port}: {error.strerror}. Choose another port."
        ) from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
