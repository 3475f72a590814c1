"""Reads API keys from a file's text."""

import logging
import re
from collections.abc import Iterator

_log = logging.getLogger(__name__)


def key_lines(text: str, where: str) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("#") or not line:
            continue
        if re.search(r"\s#", line):
            _log.warning(
                "All of line %s in %s is the key, with its #. Give a comment a line of its own.",
                number,
                where,
            )
        yield line
