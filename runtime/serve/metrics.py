"""What `/metrics` reports."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter("edgecap_requests", "Requests answered.", ["route", "status"], registry=registry)
        seconds = Histogram(
            "edgecap_request_seconds", "From headers to reply.", ["route"], registry=registry, buckets=SECONDS
        )
        self._of_request = cache(
            lambda route, status: (requests.labels(route, status), seconds.labels(route))
        )
        self.batches = Histogram(
            "edgecap_batch_images", "Images in a batch.", registry=registry, buckets=(1, 2, 4, 8, 16)
        )
        self.queued = Gauge("edgecap_queued_images", "Images of the requests in hand.", registry=registry)
        self.camera_up = Gauge("edgecap_camera_up", "Whether it gives frames.", ["camera"], registry=registry)
        self.looks = Counter("edgecap_camera_frames", "Frames looked at.", ["camera"], registry=registry)
        self.events = Counter("edgecap_events", "Changes and outages.", ["camera"], registry=registry)
        self.waiting = Gauge(
            "edgecap_waiting_events", "Events not yet delivered.", ["receiver"], registry=registry
        )
        self.dropped = Counter("edgecap_dropped_events", "Events given up.", ["receiver"], registry=registry)

    def answered(self, route: str, status: int, seconds: float) -> None:
        count, times = self._of_request(route, status)
        count.inc()
        times.observe(seconds)
