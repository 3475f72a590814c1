"""The metrics of each stream that this server runs."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from fusedet.streams.status import DELAY_BOUNDS

_EDGES = [floatToGoString(each) for each in (*DELAY_BOUNDS, float("inf"))]
_COUNTERS = {
    "frames": ("fusedet_stream_frames", "Frames that have had an event."),
    "dropped": ("fusedet_stream_dropped_frames", "Frames left out in order to keep up."),
    "reconnections": ("fusedet_stream_reconnections", "Attempts to connect again."),
}


def stream_metrics(reports: Mapping[str, Mapping[str, Any]]) -> Iterator[Metric]:
    # From a copy, since this runs on a thread.
    own = {name: each for name, each in dict(reports).items() if each["state"] != "elsewhere"}
    up = GaugeMetricFamily("fusedet_stream_up", "1 while it is live.", labels=["stream"])
    delay = HistogramMetricFamily(
        "fusedet_stream_delay_seconds", "From a frame's arrival to its event.", labels=["stream"]
    )
    for name, report in own.items():
        if report["state"] != "ended":  # A file that has been played is not down.
            up.add_metric([name], int(report["state"] == "live"))
        buckets = zip(_EDGES, itertools.accumulate(report["delay_counts"]), strict=True)
        delay.add_metric([name], list(buckets), report["delay_sum"])
    yield from (up, delay)
    for field, (metric, text) in _COUNTERS.items():
        counter = CounterMetricFamily(metric, text, labels=["stream"])
        for name, report in own.items():
            counter.add_metric([name], report[field])
        yield counter
