"""Validates a request's parameters, whether they come over HTTP or from Python."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from fusedet.core.errors import Refusal, quoted

Fields = Iterable[tuple[str, Any]]  # names and values; a name may be repeated
Params = TypeVar("Params", bound=BaseModel)


class ResolvedParams(NamedTuple):
    """A request's parameters, validated and completed with the model's defaults."""

    values: Any  # an instance of the task's `params_type`
    packed: bytes  # the part that a job carries to the worker
    tile: bool
    rounded: bool = True  # Protocols with their own precision turn this off.
    min_confidences: np.ndarray | None = None  # by class id, if the classes' thresholds differ


def validate(kind: type[Params], defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Params:
    """Raises a Refusal that names the first unknown or invalid parameter."""
    if unknown := given.keys() - kind.model_fields.keys():
        raise Refusal(
            "invalid_parameter",
            f"There is no parameter {quoted(min(unknown))}. Use {', '.join(kind.model_fields)}.",
        )
    known = {name: value for name, value in defaults.items() if name in kind.model_fields}
    try:
        return kind(**{**known, **given})
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refusal(
            "invalid_parameter",
            f"{problem['loc'][0]} is {quoted(problem['input'])}. {problem['msg']}.",
        ) from None
