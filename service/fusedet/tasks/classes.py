"""Reads the parameters `classes` and `class_conf`, which hold class names, ids, or both."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from fusedet.core.errors import Refusal, quoted

if TYPE_CHECKING:
    from fusedet.spec.model import ModelSpec

_PADDED_ID = re.compile("0[0-9]{8}")


def split_classes(value: Any, class_names: Container[str]) -> list[Any]:
    """Splits text at commas, unless the whole text is a class's name."""
    wanted = []
    for each in value if isinstance(value, list) else [] if value is None else [value]:
        if not isinstance(each, str) or each in class_names:
            wanted.append(each)
        elif _PADDED_ID.fullmatch(each):
            wanted.append(int(each))
        else:
            wanted += filter(None, map(str.strip, each.split(",")))
    return wanted


def split_thresholds(value: Any, class_names: Container[str]) -> dict[str, Any]:
    """Reads a mapping, or text such as "person:0.5,car:0.3", or a list of such texts."""
    if isinstance(value, Mapping):
        return {k if isinstance(k, str) else as_padded_id(k): v for k, v in value.items()}
    thresholds = {}
    for text in value if isinstance(value, list) else [value]:
        is_whole = not isinstance(text, str) or text.rpartition(":")[0] in class_names
        for pair in [text] if is_whole else filter(str.strip, text.split(",")):
            if not isinstance(pair, str) or ":" not in pair:
                raise Refusal(
                    "invalid_parameter",
                    f"class_conf has {quoted(pair)}. Give CLASS:THRESHOLD, as in person:0.5.",
                )
            name, _, threshold = pair.rpartition(":")
            thresholds[name if is_whole else name.strip()] = threshold
    return thresholds


def as_padded_id(class_id: int) -> str:
    """Writes an id for a query, in which "7" could be the name of another class."""
    return f"{class_id:09}"


def kept_class_ids(
    wanted: Iterable[int | str] | None, spec: "ModelSpec", model_name: str
) -> list[int] | None:
    """The ids that a request keeps, or None for all."""
    ids = [found for each in set(wanted or ()) for found in _ids_of(each, spec, model_name)]
    if not ids and (unused := spec.unused_ids):
        return [each for each in range(spec.layout.classes) if each not in unused]
    return ids or None


def _ids_of(wanted: int | str, spec: "ModelSpec", model_name: str) -> list[int]:
    if not (found := spec.ids_of(wanted)):
        raise unknown_class(wanted, model_name)
    return found


def unknown_class(wanted: int | str, model_name: str) -> Refusal:
    return Refusal(
        "unknown_class",
        f"{model_name} has no class {quoted(wanted)}. GET /v1/models lists its classes.",
    )
