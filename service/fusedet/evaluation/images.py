"""Lists a split's images, for the formats that have a label file for each."""

import os
from collections.abc import Sequence
from pathlib import Path

from fusedet.evaluation.folders import FileIndex, as_path, entries
from fusedet.offline.sources import IMAGE_SUFFIXES, Report, Source, find_sources
from fusedet.repository.files import read_text


def images_in(paths: Sequence[Path], report: Report) -> list[Source]:
    """Each path is a folder, or a text file with an image's path on each line."""
    images: dict[str, Source] = {}
    for path in paths:
        for image in images_in_list(path) if is_list(path) else find_sources([str(path)], report):
            if not image.is_video:
                images.setdefault(os.path.abspath(image.path), image)
    return list(images.values())


def is_list(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and path.is_file()


def images_in_list(path: Path) -> list[Source]:
    index, images = FileIndex(), []
    for inside in map(as_path, _lines(path)):
        # CVAT's lists start with a data/ folder that its archives lack.
        places = [path.parent / inside, inside, path.parent.joinpath(*inside.parts[1:])]
        images.append(Source(str(index.first(places) or places[0]), inside.name))
    return images


def images_in_set(path: Path, folder: Path) -> list[Source]:
    """VOC's image sets give names with no suffix."""
    files = {e.stem: e for e in entries(folder) if e.suffix.lower() in IMAGE_SUFFIXES}
    index, images = FileIndex(), []
    for name in dict.fromkeys(_lines(path)):
        inside = as_path(name)
        places = [folder / f"{inside}{suffix}" for suffix in ("", *IMAGE_SUFFIXES)]
        found = files.get(name) or index.first(places) or folder / f"{inside}.jpg"
        images.append(Source(str(found), str(inside.parent / found.name)))
    return images


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]
