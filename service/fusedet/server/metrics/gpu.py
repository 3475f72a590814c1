"""GPU memory and use, read through NVML, which needs no CUDA context."""

import logging
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fusedet.loader.devices import VisibleGpu

_log = logging.getLogger(__name__)
_GAUGES = {
    "fusedet_gpu_memory_used_bytes": "GPU memory in use, by any program.",
    "fusedet_gpu_memory_total_bytes": "GPU memory.",
    "fusedet_gpu_utilization_ratio": "The share of recent time in which a kernel ran.",
}


class GpuCollector(Collector):
    def __init__(self, gpus: list[VisibleGpu]) -> None:
        self._gpus, self._started, self._warned = gpus, False, False

    def collect(self) -> Iterator[Metric]:
        gauges = [GaugeMetricFamily(name, text, labels=["gpu"]) for name, text in _GAUGES.items()]
        for gpu in self._gpus:
            try:
                for gauge, value in zip(gauges, self._read(gpu), strict=True):
                    gauge.add_metric([gpu.name], value)
            except Exception as error:  # The other metrics matter most when the GPU is unwell.
                if not self._warned:
                    _log.warning("NVML cannot report on GPU %s: %s", gpu.name, error)
                self._warned = True
        return iter(gauges)

    def _read(self, gpu: VisibleGpu) -> Iterator[float]:
        import pynvml

        if not self._started:
            pynvml.nvmlInit()
            self._started = True
        try:
            device = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{gpu.uuid}")
        except pynvml.NVMLError_NotFound:  # It is a part of a GPU.
            device = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{gpu.uuid}")
        memory = pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)
        yield from (memory.used, memory.total)
        yield pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100
