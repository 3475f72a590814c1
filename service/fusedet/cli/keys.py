"""The API keys that `serve` is given."""

import os
from pathlib import Path

import click
from click.core import ParameterSource

from fusedet.core.errors import FusedetError
from fusedet.repository.files import read_text
from fusedet.server.key_file import key_lines

_VARIABLE = "FUSEDET_API_KEY"


def read_keys(given: tuple[str, ...], file: Path | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the given keys and the file's.

    Raises if a source is set but there is no key, which would leave the server open.
    """
    source = click.get_current_context().get_parameter_source("api_keys")
    if source is ParameterSource.ENVIRONMENT and "\n" in (text := os.environ[_VARIABLE]):
        # The variable holds a key file's lines, as in a Kubernetes Secret made from one.
        given = tuple(key for line in key_lines(text, _VARIABLE) for key in line.split(","))
    keys = tuple(filter(None, map(str.strip, given)))
    in_file = tuple(key_lines(read_text(file), str(file))) if file else ()
    variables = [name for name in (_VARIABLE, f"{_VARIABLE}_FILE") if name in os.environ]
    if not (keys or in_file) and (file or given or variables):
        where = file or next(iter(variables), "--api-key")
        raise FusedetError(
            f"The API key is empty: {where} has none. Give a key. To need none, leave out the "
            "option and unset the variable."
        )
    return keys, in_file
