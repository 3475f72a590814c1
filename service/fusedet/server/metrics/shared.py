"""Metrics in shared memory. Each process writes to its own row, so there is no lock.

prometheus_client's own multi-process mode needs a folder, and took a tenth of a request's time.
"""

import itertools
import mmap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
    return processes * (512 + processes + 160 * models) * _CELL_BYTES


class Series:
    __slots__ = ("_cells", "at", "bounds")

    def __init__(self, cells: memoryview, at: int, bounds: Sequence[float]) -> None:
        self._cells, self.at, self.bounds = cells, at, bounds

    @property
    def end(self) -> int:
        return self.at + (len(self.bounds) + 2 if self.bounds else 1)

    def add(self) -> None:
        self._cells[self.at] += 1

    def set(self, value: float) -> None:
        self._cells[self.at] = value  # type: ignore[call-overload]

    def observe(self, value: float) -> None:
        """A histogram's cells are its sum, then its buckets."""
        self._cells[self.at] += value  # type: ignore[call-overload]
        self._cells[self.at + 1 + bisect_left(self.bounds, value)] += 1


class _Family(NamedTuple):
    kind: Any
    text: str
    labels: list[str]
    bounds: Sequence[float]
    series: dict[tuple[object, ...], Series]


class SharedMetrics:
    """All processes must declare the same metrics in the same order.

    Declaring a metric again adds series to it.
    """

    def __init__(self, descriptor: int, slot: int, processes: int) -> None:
        self._table = np.frombuffer(mmap.mmap(descriptor, 0), np.float64).reshape(processes, -1)
        self._row, self._used = self._table[slot].data, 0
        self._families: dict[str, _Family] = {}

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
            self._used = series[values].end
        assert self._used <= len(self._row), "table_bytes must grow with the metrics"
        # Replaced, not changed, since `collect` runs on a thread.
        earlier = self._families[name].series if name in self._families else {}
        family = _Family(kind, text, list(labels), bounds, earlier | series)
        self._families = self._families | {name: family}
        return {key[0] if len(key) == 1 else key: each for key, each in series.items()}

    def cell(self) -> Series:
        """A value that is no metric, and that `highest` reads."""
        self._used += 1
        return Series(self._row, self._used - 1, ())

    def highest(self, series: Series) -> float:
        return float(self._table[:, series.at].max())

    def total(self, series: Series) -> float:
        """A counter's value, or the sum of a histogram's observations."""
        return float(self._table[:, series.at].sum())

    def count(self, histogram: Series) -> int:
        return int(self._table[:, histogram.at + 1 : histogram.end].sum())

    def collect(self) -> Iterator[Metric]:
        families = self._families  # first, so that the totals cover every series in them
        totals = self._totals()
        for name, family in families.items():
            yield self._metric(name, family, totals, skipped=0)

    def without_first_label(self, name: str, new_name: str) -> Metric:
        """A metric's sums over its first label."""
        return self._metric(new_name, self._families[name], self._totals(), skipped=1)

    def _totals(self) -> np.ndarray:
        return self._table[:, : self._used].sum(axis=0)

    def _metric(self, name: str, family: _Family, totals: np.ndarray, skipped: int) -> Metric:
        bounds = family.bounds
        sums: dict[tuple[str, ...], np.ndarray] = {}
        for values, each in family.series.items():
            cells = totals[each.at : each.end]
            shown = tuple(map(str, values[skipped:]))
            sums[shown] = sums.get(shown, 0) + cells
        metric: Any = family.kind(f"fusedet_{name}", family.text, labels=family.labels[skipped:])
        edges = list(map(floatToGoString, [*bounds, float("inf")]))
        for shown, cells in sums.items():
            if bounds:
                metric.add_metric(
                    shown, list(zip(edges, cells[1:].cumsum(), strict=True)), cells[0]
                )
            else:
                metric.add_metric(shown, cells[0])
        return metric
