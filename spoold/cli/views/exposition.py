"""The daemon's figures as Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from spoold.protocol.reports import JobMetrics, MetricsReport, QueueMetrics

_GAUGES: list[tuple[str, str, Callable[[QueueMetrics], float]]] = [
    ("slots", "Slots that the queue has.", lambda queue: queue.slots),
    ("slots_taken", "Slots in use, weights included.", lambda queue: queue.taken),
    ("paused", "1 if the queue is paused.", lambda queue: queue.paused),
    ("in_service", "0 if a fault in its config stops the queue.", lambda queue: queue.in_service),
    ("tasks_queued", "Tasks that wait, for any reason.", lambda queue: queue.queued),
    ("tasks_running", "Tasks that run.", lambda queue: queue.running),
    (
        "oldest_queued_age_seconds",
        "Time since the oldest queued task was accepted, or 0.",
        lambda queue: queue.oldest_queued,
    ),
]
_JOB_GAUGES: list[tuple[str, str, Callable[[JobMetrics], float | None]]] = [
    (
        "last_success_timestamp_seconds",
        "When a run last succeeded, or 0.",
        lambda job: job.last_success_at or 0,
    ),
    ("last_duration_seconds", "How long the last run took.", lambda job: job.last_duration),
    ("overdue", "1 if no run has succeeded for as long as expected.", lambda job: job.overdue),
]


class Exposition:
    """Collects for prometheus_client. With no figures, it says only that the daemon is not up."""

    def __init__(self, figures: MetricsReport | None) -> None:
        self._figures = figures

    def collect(self) -> Iterator[Metric]:
        up = bool(self._figures and self._figures.up)
        yield GaugeMetricFamily("spoold_up", "1 if the daemon answered.", up)
        if not self._figures:
            return
        troubles, queues = self._figures.troubles, self._figures.queues
        yield GaugeMetricFamily("spoold_troubles", "Troubles that the daemon reports.", troubles)
        used, limit = self._figures.output
        yield GaugeMetricFamily("spoold_output_bytes", "The size of all stored output.", used)
        yield GaugeMetricFamily("spoold_output_limit_bytes", "max_output_total.", limit)
        for name, meaning, value in _GAUGES:
            gauge = GaugeMetricFamily(f"spoold_{name}", meaning, labels=["queue"])
            for queue in queues:
                gauge.add_metric([queue.name], value(queue))
            yield gauge
        yield _results(queues)
        yield _durations(queues)
        yield from _jobs(self._figures.jobs)


def _jobs(jobs: list[JobMetrics]) -> Iterator[Metric]:
    for name, meaning, value in _JOB_GAUGES:
        # Prometheus keeps the label "job" for itself.
        gauge = GaugeMetricFamily(f"spoold_job_{name}", meaning, labels=["job_name"])
        for job in jobs:
            if (figure := value(job)) is not None:
                gauge.add_metric([job.name], figure)
        yield gauge


def _results(queues: list[QueueMetrics]) -> Metric:
    meaning = "Tasks that have ended, by their state."
    counter = CounterMetricFamily("spoold_tasks_ended", meaning, labels=["queue", "state"])
    for queue in queues:
        for state, number in queue.ended.items():
            counter.add_metric([queue.name, state], number)
    return counter


def _durations(queues: list[QueueMetrics]) -> Metric:
    meaning = "How long attempts took, whatever their result."
    histogram = HistogramMetricFamily("spoold_attempt_duration_seconds", meaning, labels=["queue"])
    for queue in queues:
        histogram.add_metric([queue.name], queue.buckets, queue.seconds)
    return histogram
