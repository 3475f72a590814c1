"""Checks what a caller asks of a model, over HTTP or from Python."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fusedet.contract import Description, Parameters
from fusedet.errors import Refusal, quoted

Chosen = TypeVar("Chosen", bound=BaseModel)


class Asked(Parameters):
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


def split_classes(value: Any, description: Description) -> list[Any]:
    if isinstance(value, str) and value not in description.class_names:
        return [part.strip() for part in value.split(",") if part.strip()]
    return (
        list(value) if isinstance(value, list | tuple | set) else [] if value is None else [value]
    )


def class_ids(chosen: Parameters, model: str, description: Description) -> list[int] | None:
    """None is every class."""
    ids: list[int] = []
    for wanted in set(chosen.classes or ()):
        if not (found := description.ids_of(wanted)):
            raise Refusal(
                "unknown_class",
                f"{model} has no class {quoted(wanted)}. GET /v1/models lists its classes.",
            )
        ids += found
    if not ids and (unused := description.unused_ids):
        return [each for each in range(description.layout.classes) if each not in unused]
    return ids or None
