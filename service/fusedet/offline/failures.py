"""Reports the files that a run has to leave out."""

import os
import sys


class Failures:
    def __init__(self) -> None:
        self.count = 0

    def report(self, path: str, problem: str) -> None:
        self.count += 1
        print(f"{shown(path)}: {shown(problem)}", file=sys.stderr)


def shown(text: str) -> str:
    """So that no file or class name can act on a terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def as_text(path: str) -> str:
    """A file's name need not be UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
