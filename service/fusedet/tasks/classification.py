"""A classifier's result, which `Detector` and `Client` return. It must stay quick to import."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

CLASSIFY: Final = "classify"


@dataclass(frozen=True, eq=False)
class Classification:
    """One image's likeliest classes, best first."""

    class_ids: list[int]
    names: list[str]
    confidences: list[float]
    shape: tuple[int, int]  # the image's height and width


def to_json(result: Classification) -> list[dict[str, Any]]:
    """The `results` of one image in a reply."""
    rows = zip(result.class_ids, result.names, result.confidences, strict=True)
    return [{"class": id_, "name": name, "confidence": chance} for id_, name, chance in rows]


def from_json(image: Mapping[str, Any]) -> Classification:
    ids, names, confidences = (
        [each[key] for each in image["results"]] for key in ("class", "name", "confidence")
    )
    return Classification(ids, names, confidences, tuple(image["shape"]))
