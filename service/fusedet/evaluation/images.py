"""Lists a split's images, for the formats that have one label file per image."""

import os
from collections.abc import Sequence
from pathlib import Path

from fusedet.evaluation.folders import FileIndex, as_path, entries
from fusedet.offline.sources import IMAGE_SUFFIXES, Report, Source, find_sources
from fusedet.repository.files import read_text


def images_in(paths: Sequence[Path], report: Report) -> list[Source]:
    """Lists the images in folders, and in text files that have one path on each line."""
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
    for listed in map(as_path, _lines(path)):
        # CVAT's lists start with a data/ folder that its archives lack.
        candidates = [path.parent / listed, listed, path.parent.joinpath(*listed.parts[1:])]
        images.append(Source(str(index.first(candidates) or candidates[0]), listed.name))
    return images


def images_in_set(path: Path, folder: Path) -> list[Source]:
    """Lists the images of a VOC image set, whose names have no suffix."""
    files = {e.stem: e for e in entries(folder) if e.suffix.lower() in IMAGE_SUFFIXES}
    index, images = FileIndex(), []
    for name in dict.fromkeys(_lines(path)):
        listed = as_path(name)
        candidates = [folder / f"{listed}{suffix}" for suffix in ("", *IMAGE_SUFFIXES)]
        found = files.get(name) or index.first(candidates) or folder / f"{listed}.jpg"
        images.append(Source(str(found), str(listed.parent / found.name)))
    return images


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]
