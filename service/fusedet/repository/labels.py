"""Reads class names from a file."""

from pathlib import Path

from fusedet.core.errors import ModelError
from fusedet.repository.files import read_text

IMAGENET = "imagenet"
# COCO numbers its categories up to 90, but leaves ten of those numbers out.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def read_labels(path: Path) -> tuple[str, ...]:
    """Reads one name per line, in the model's order. The path `imagenet` gives ImageNet's names."""
    if path.name == IMAGENET and not path.is_file():
        from fusedet.repository.downloads import download_imagenet_labels

        path = download_imagenet_labels()
    names = tuple(line.strip() for line in read_text(path).rstrip().split("\n"))
    if "" in names:
        raise ModelError(
            f"Line {names.index('') + 1} of {path} is empty. Give one class name on each line."
        )
    return names
