"""The metrics. One with no sample on the CPU, such as a GPU's gauge, shows only name and type."""

import re

from prometheus_client.parser import text_string_to_metric_families

_VARYING_LABELS = {"model", "version", "runtime_version", "device", "source_sha256"}


def metric_facts(text):
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)$", text, re.M):
        yield f"metric {name}: {kind}"
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            yield f"metric {sample.name}: labels ({', '.join(sorted(sample.labels))})"
            for label, value in sample.labels.items():
                if label not in _VARYING_LABELS:
                    yield f"metric {sample.name}: {label} {value}"
