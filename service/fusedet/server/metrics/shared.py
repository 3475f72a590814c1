"""Metrics in shared memory. Each process writes to its own row, so there is no lock.

prometheus_client's own multi-process mode needs a folder, and took a tenth of a request's time.
"""

import itertools
import mmap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

_CELL_BYTES = 8
Labels = dict[str, Sequence[object]]  # every value that each label can take


def table_bytes(processes: int, models: int) -> int:
    return processes * (512 + processes + 64 * models) * _CELL_BYTES


class Series:
    __slots__ = ("_bounds", "_cells", "at")

    def __init__(self, cells: memoryview, at: int, bounds: Sequence[float]) -> None:
        self._cells, self.at, self._bounds = cells, at, bounds

    def add(self) -> None:
        self._cells[self.at] += 1

    def set(self, value: int) -> None:
        self._cells[self.at] = value

    def observe(self, value: float) -> None:
        """A histogram's cells are its sum, then its buckets."""
        self._cells[self.at] += value  # type: ignore[call-overload]
        self._cells[self.at + 1 + bisect_left(self._bounds, value)] += 1


class SharedMetrics:
    """All processes must declare the same metrics in the same order."""

    def __init__(self, descriptor: int, slot: int, processes: int) -> None:
        self._table = np.frombuffer(mmap.mmap(descriptor, 0), np.float64).reshape(processes, -1)
        self._row, self._used = self._table[slot].data, 0
        self._families: list[tuple[Any, str, str, list[str], Sequence[float], dict]] = []

    def counter(self, name: str, text: str, **labels: Sequence[object]) -> dict[object, Series]:
        return self._declare(CounterMetricFamily, name, text, labels, ())

    def gauge(self, name: str, text: str, **labels: Sequence[object]) -> dict[object, Series]:
        return self._declare(GaugeMetricFamily, name, text, labels, ())

    def histogram(
        self, name: str, text: str, bounds: Sequence[float], **labels: Sequence[object]
    ) -> dict[object, Series]:
        return self._declare(HistogramMetricFamily, name, text, labels, bounds)

    def _declare(
        self, kind: type[Metric], name: str, text: str, labels: Labels, bounds: Sequence[float]
    ) -> dict[object, Series]:
        """The keys are the label's values, or tuples of them unless there is just one label."""
        series = {}
        for values in itertools.product(*labels.values()):
            series[values] = Series(self._row, self._used, bounds)
            self._used += len(bounds) + 2 if bounds else 1
        assert self._used <= len(self._row), "table_bytes must grow with the metrics"
        self._families.append((kind, f"fusedet_{name}", text, list(labels), bounds, series))
        return {key[0] if len(key) == 1 else key: each for key, each in series.items()}

    def collect(self) -> Iterator[Metric]:
        totals = self._table.sum(axis=0)
        for kind, name, text, labels, bounds, series in self._families:
            family = kind(name, text, labels=labels)
            for values, each in series.items():
                shown, total = [str(value) for value in values], totals[each.at]
                if bounds:
                    counts = totals[each.at + 1 : each.at + 2 + len(bounds)].cumsum()
                    edges = map(floatToGoString, [*bounds, float("inf")])
                    family.add_metric(shown, list(zip(edges, counts, strict=True)), total)
                else:
                    family.add_metric(shown, total)
            yield family
