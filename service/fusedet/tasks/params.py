"""Checks what a caller asks of a model, over HTTP or from Python."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fusedet.core.errors import Refusal, quoted
from fusedet.spec.model import ModelSpec, NmsParams

Chosen = TypeVar("Chosen", bound=BaseModel)
_PADDED_ID = re.compile("0[0-9]{8}")


class Asked(NmsParams):
    tile: bool = False


def choose(kind: type[Chosen], defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Chosen:
    """A value of None is not given."""
    if unknown := given.keys() - kind.model_fields.keys():
        raise Refusal(
            "invalid_parameter",
            f"There is no parameter {quoted(min(unknown))}. Use {', '.join(kind.model_fields)}.",
        )
    known = {name: value for name, value in defaults.items() if name in kind.model_fields}
    try:
        return kind(**known | {name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refusal(
            "invalid_parameter",
            f"{problem['loc'][0]} is {quoted(problem['input'])}. {problem['msg']}.",
        ) from None


def split_classes(value: Any, spec: ModelSpec) -> list[Any]:
    """Text may hold several names or ids, with commas between."""
    wanted = []
    for each in value if isinstance(value, list) else [] if value is None else [value]:
        if not isinstance(each, str) or each in spec.class_names:
            wanted.append(each)
        elif _PADDED_ID.fullmatch(each):
            wanted.append(int(each))
        else:
            wanted += filter(None, map(str.strip, each.split(",")))
    return wanted


def as_padded_id(class_id: int) -> str:
    """For a query, in which "7" would mean a class of that name first."""
    return f"{class_id:09}"


def class_ids(chosen: NmsParams, model: str, spec: ModelSpec) -> list[int] | None:
    """None is every class."""
    ids: list[int] = []
    for wanted in set(chosen.classes or ()):
        if not (found := spec.ids_of(wanted)):
            raise Refusal(
                "unknown_class",
                f"{model} has no class {quoted(wanted)}. GET /v1/models lists its classes.",
            )
        ids += found
    if not ids and (unused := spec.unused_ids):
        return [each for each in range(spec.layout.classes) if each not in unused]
    return ids or None
