"""Reads the `classes` parameter, which holds class names, ids, or both."""

import re
from collections.abc import Container, Iterable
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


def as_padded_id(class_id: int) -> str:
    """Writes an id for a query, in which "7" could be the name of another class."""
    return f"{class_id:09}"


def kept_class_ids(
    wanted: Iterable[int | str] | None, spec: "ModelSpec", model_name: str
) -> list[int] | None:
    """The ids that a request keeps, or None for all."""
    ids: list[int] = []
    for each in set(wanted or ()):
        if not (found := spec.ids_of(each)):
            raise Refusal(
                "unknown_class",
                f"{model_name} has no class {quoted(each)}. GET /v1/models lists its classes.",
            )
        ids += found
    if not ids and (unused := spec.unused_ids):
        return [each for each in range(spec.layout.classes) if each not in unused]
    return ids or None
