"""Class names from a file."""

from pathlib import Path

from fusedet.errors import ModelError
from fusedet.repository.files import read_text


def read_labels(path: Path) -> tuple[str, ...]:
    """One name on each line, in the model's order."""
    names = tuple(line.strip() for line in read_text(path).rstrip().split("\n"))
    if "" in names:
        raise ModelError(
            f"Line {names.index('') + 1} of {path} is empty. Give one class name on each line."
        )
    return names
