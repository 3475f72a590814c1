"""Prometheus metrics. Each HTTP process writes its own files, and any of them adds them up."""

import functools
from collections.abc import Iterator, Mapping

import prometheus_client as prometheus
from prometheus_client import multiprocess, values
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fusedet import __version__
from fusedet.api.errors import STATUSES
from fusedet.api.gpu_metrics import GpuCollector
from fusedet.runtime.backend import BackendInfo

_SECONDS = (
    0.0005,
    0.001,
    0.002,
    0.004,
    0.008,
    0.015,
    0.03,
    0.06,
    0.125,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
)
STAGES = ("upload", "decode", "queue", "preprocess", "inference", "postprocess")


class Metrics(Collector):
    def __init__(self, slot: int, max_queue: int, gpus: list[str]) -> None:
        # By slot, not by process id, so that restarts add no files.
        values.ValueClass = values.MultiProcessValue(lambda: slot)
        self.info: BackendInfo | None = None
        self.restarts: Mapping[str, int] = {}
        self.ready, self._max_queue = False, max_queue

        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"fusedet_{name}", text, labels, registry=None)

        def seconds(name: str, text: str, label: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                f"fusedet_{name}", text, [label], registry=None, buckets=_SECONDS
            )

        def gauge(name: str, text: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(
                f"fusedet_{name}", text, labels, registry=None, multiprocess_mode="sum"
            )

        # Cached, since finding a labelled series costs more than adding to it.
        self.requests = functools.cache(
            counter("requests", "Detection requests.", "model", "status").labels
        )
        self.images = functools.cache(counter("images", "Images answered.", "decoder").labels)
        self.refusals = functools.cache(counter("refusals", "Requests refused.", "code").labels)
        self.latency = functools.cache(
            seconds("request_seconds", "Time to answer with detections.", "model").labels
        )
        stages = seconds("stage_seconds", "Time that an image spends in each stage.", "stage")
        self.stages = {stage: stages.labels(stage) for stage in STAGES}
        self.batch_size = prometheus.Histogram(
            "fusedet_batch_size",
            "Images in a batch.",
            registry=None,
            buckets=(1, 2, 4, 8, 16, 24, 32, 64),
        )
        self.queue_depth = gauge("queue_depth", "Images accepted and not yet answered.")
        self.connections = gauge("connections", "Open connections.", "process").labels(str(slot))
        self.queue_depth.set(0)
        # A series that starts at zero shows its first increase.
        for code in STATUSES:
            self.refusals(code)
        for decoder in ("nvjpeg", "cpu"):
            self.images(decoder)
        self._registry = prometheus.CollectorRegistry()
        multiprocess.MultiProcessCollector(self._registry)
        self._registry.register(self)
        self._registry.register(GpuCollector(gpus))

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("fusedet_ready", "1 while /readyz answers 200.", int(self.ready))
        yield GaugeMetricFamily(
            "fusedet_queue_capacity", "The value of --max-queue.", self._max_queue
        )
        restarts = CounterMetricFamily(
            "fusedet_restarts", "Processes started again.", labels=["process"]
        )
        for role, count in self.restarts.items():
            restarts.add_metric([role], count)
        yield restarts
        if info := self.info:
            labels = ["version", "backend", "runtime_version", "device"]
            build = GaugeMetricFamily("fusedet_build_info", "What is serving.", labels=labels)
            build.add_metric([__version__, info.backend, info.runtime_version, info.device], 1)
            labels = ["model", "source_sha256", "recipe", "precision"]
            models = GaugeMetricFamily("fusedet_model_info", "What is served.", labels=labels)
            for model in info.models:
                described = model.description
                models.add_metric(
                    [model.name, described.source_sha256, described.recipe, model.precision], 1
                )
            yield from (build, models)
