"""Reports the files that a run has to leave out."""

import os
import sys


class Failures:
    def __init__(self) -> None:
        self.count = 0

    def report(self, path: str, problem: str) -> None:
        self.count += 1
        print(f"{printable(path)}: {printable(problem)}", file=sys.stderr)


def printable(text: str) -> str:
    """Escapes control characters, so that a file or class name cannot act on a terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def as_text(path: str) -> str:
    """Escapes the bytes of a file name that are not valid UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
