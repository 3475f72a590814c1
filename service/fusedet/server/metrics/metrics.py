"""The Prometheus metrics. docs/operating.md describes each."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fusedet.core.version import __version__
from fusedet.loader.devices import VisibleGpu
from fusedet.pipeline.pipeline import Timing
from fusedet.runtime.backend import BackendInfo
from fusedet.server.metrics.gpu import GpuCollector
from fusedet.server.metrics.shared import SharedMetrics
from fusedet.server.metrics.streams import stream_metrics
from fusedet.server.settings import ServerSettings
from fusedet.server.status_codes import STATUSES

if TYPE_CHECKING:
    from fusedet.server.metrics.tracing import Tracer

_SECONDS = (0.0005, 0.001, 0.002, 0.004, 0.008, 0.015, 0.03, 0.06, 0.125, 0.25, 0.5, 1, 3, 10, 30)
_BATCHES = (1, 2, 4, 8, 16, 24, 32, 64)
_STAGES = ("upload", *Timing._fields)


class ModelMetrics:
    def __init__(self, shared: SharedMetrics, name: str) -> None:
        """The empty name stands for any that is not served."""
        statuses, own = sorted({200, *STATUSES.values()}), [name]
        requests = shared.counter("requests", "Requests for a model.", model=own, status=statuses)
        self.requests = {status: requests[name, status] for status in statuses}
        text = "An image's time in each stage."
        stages = shared.histogram("model_stage_seconds", text, _SECONDS, model=own, stage=_STAGES)
        self.stages = {stage: stages[name, stage] for stage in _STAGES}
        self._pipeline_stages = [self.stages[stage] for stage in Timing._fields]
        text = "Images in a batch."
        self.batch_size = shared.histogram("model_batch_size", text, _BATCHES, model=own)[name]
        if name:
            text = "Time to answer with results."
            self.latency = shared.histogram("request_seconds", text, _SECONDS, model=own)[name]
            self.last_answer = shared.cell()  # seconds since 1970

    def count_request(self, status: int, seconds: float) -> None:
        self.requests[status].add()
        if status == 200:
            self.latency.observe(seconds)
            self.last_answer.set(time.time())

    def observe_stages(self, timing: Timing) -> None:
        for series, seconds in zip(self._pipeline_stages, timing, strict=True):
            series.observe(seconds)


class Metrics(Collector):
    def __init__(
        self, table: int, slot: int, settings: ServerSettings, gpus: list[VisibleGpu]
    ) -> None:
        self.failures: Mapping[str, str] = {}  # of the models that could not be loaded
        self.tracer: Tracer | None = None
        self.info: BackendInfo | None = None
        self.restarts: Mapping[str, int] = {}
        self.streams: Mapping[str, Mapping[str, Any]] = {}  # their reports
        self.ready, self._max_queue = False, settings.max_queue
        self.shared = shared = SharedMetrics(table, slot, settings.metric_slots)
        self.models, slots = {"": ModelMetrics(shared, "")}, range(settings.http_processes)
        self.images = shared.counter(
            "images", "Images answered.", decoder=("nvjpeg", "cuda", "cpu")
        )
        self.refusals = shared.counter("refusals", "Requests refused.", code=list(STATUSES))
        self.queue_depth = shared.gauge("queue_depth", "Images accepted and not yet answered.")[()]
        self.connections = shared.gauge("connections", "Open connections.", process=slots)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._registry.register(GpuCollector(gpus))

    def add_models(self, names: Sequence[str]) -> None:
        """`names` are all that have been served, in the order that every process gets."""
        for name in names:
            if name not in self.models:
                self.models[name] = ModelMetrics(self.shared, name)

    def observe_upload(self, model: str, seconds: float) -> None:
        self.models[model].stages["upload"].observe(seconds)
        if self.tracer:
            self.tracer.add_stages({"upload": seconds})

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self.shared.collect()
        for name in ("stage_seconds", "batch_size"):
            yield self.shared.without_first_label(f"model_{name}", name)
        failed = GaugeMetricFamily(
            "fusedet_model_load_failed", "1 if its latest files cannot be loaded.", labels=["model"]
        )
        for name in dict.fromkeys([*filter(None, list(self.models)), *self.failures]):
            failed.add_metric([name], int(name in self.failures))
        yield failed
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
        if self.streams:
            yield from stream_metrics(self.streams)
        if info := self.info:
            labels = ["version", "backend", "runtime_version", "device"]
            build = GaugeMetricFamily("fusedet_build_info", "What is serving.", labels=labels)
            build.add_metric([__version__, info.backend, info.runtime_version, info.device], 1)
            labels = ["model", "source_sha256", "recipe", "precision"]
            models = GaugeMetricFamily("fusedet_model_info", "What is served.", labels=labels)
            labels = ["model", "recipe", "precision", "cause"]
            fallbacks = GaugeMetricFamily(
                "fusedet_model_fallback", "A faster engine that was given up.", labels=labels
            )
            for model in info.models:
                for each in model.fallbacks:
                    fallbacks.add_metric([model.name, each.recipe, each.precision, each.cause], 1)
            # Without repeats, since a model may be served in two ways.
            for row in dict.fromkeys(
                (m.name, m.spec.source_sha256, m.spec.recipe, m.precision) for m in info.models
            ):
                models.add_metric(row, 1)
            yield from (build, models, fallbacks)
