"""The API keys that `serve` is given."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click
from click.core import ParameterSource

from fusedet.core.errors import FusedetError
from fusedet.repository.files import read_text

_log = logging.getLogger(__name__)
_VARIABLE = "FUSEDET_API_KEY"


def read_keys(given: tuple[str, ...], file: Path | None) -> tuple[str, ...]:
    """Collects the keys. Raises if a source is set but empty, which would leave the server open."""
    source = click.get_current_context().get_parameter_source("api_keys")
    if source is ParameterSource.ENVIRONMENT and "\n" in (text := os.environ[_VARIABLE]):
        # The variable holds a key file's lines, as in a Kubernetes Secret made from one.
        given = tuple(key for line in _lines(text, _VARIABLE) for key in line.split(","))
    lines = [*given, *(_lines(read_text(file), str(file)) if file else ())]
    keys = tuple(filter(None, map(str.strip, lines)))
    variables = [name for name in (_VARIABLE, f"{_VARIABLE}_FILE") if name in os.environ]
    if not keys and (file or given or variables):
        where = file or next(iter(variables), "--api-key")
        raise FusedetError(
            f"The API key is empty: {where} has none. Give a key. To need none, leave out the "
            "option and unset the variable."
        )
    return keys


def _lines(text: str, where: str) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("#"):
            continue
        if re.search(r"\s#", line):
            _log.warning(
                "All of line %s in %s is the key, with its #. Give a comment a line of its own.",
                number,
                where,
            )
        yield line
