"""Pairs each image with its YOLO or VOC file."""

import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fusedet.core.errors import FusedetError
from fusedet.evaluation.folders import FileIndex, child, with_suffix
from fusedet.evaluation.splits import canonical_split
from fusedet.offline.sources import Source

_log = logging.getLogger(__name__)
_IMAGE_FOLDERS = ("images", "jpegimages")
_LABEL_FOLDERS = {".txt": ("labels",), ".xml": ("Annotations", "labels")}
LabelFiles = Mapping[Source, Path | None]


def pair_files(images: Sequence[Source], truth: Path | None) -> tuple[str, LabelFiles]:
    """Returns the label files' suffix and each image's file. YOLO wins if both kinds exist."""
    text, xml = (_pair(images, truth, suffix) for suffix in _LABEL_FOLDERS)
    if not any(text.values()) and any(xml.values()):
        return ".xml", xml
    if mixed := [xml[image] for image in images if xml[image] and not text[image]]:
        _log.warning(
            "XML files were not read, since other images have YOLO's text files: %s, such as %s.",
            f"{len(mixed):,}",
            mixed[0],
        )
    return ".txt", text


def _pair(images: Sequence[Source], truth: Path | None, suffix: str) -> LabelFiles:
    index, files = FileIndex(), {}
    owners: dict[Path, Path] = {}
    folders_for = functools.cache(lambda folder: list(_label_folders(folder, truth, suffix)))
    for image in images:
        path = Path(image.path)
        file = index.first(each / f"{path.stem}{suffix}" for each in folders_for(path.parent))
        if file and (other := owners.setdefault(file, path)).parent != path.parent:
            raise FusedetError(
                f"{file} could belong to {other} or to {path}. "
                "Put the labels in subfolders that are named like the images'."
            )
        files[image] = file
    return files


def _label_folders(folder: Path, truth: Path | None, suffix: str) -> Iterator[Path]:
    """Yields the folders that may hold the labels for a folder of images, most likely first."""
    parts = Path(os.path.abspath(folder)).parts
    if truth:  # Its subfolders may mirror any trailing part of the images' path.
        yield from (truth.joinpath(*parts[first:]) for first in range(1, len(parts) + 1))
        return
    if positions := [at for at, part in enumerate(parts) if part.lower() in _IMAGE_FOLDERS]:
        before, after = Path(*parts[: positions[-1]]), parts[positions[-1] + 1 :]
        yield from (child(before, name).joinpath(*after) for name in _LABEL_FOLDERS[suffix])
    yield folder


def warn_of_orphans(files: LabelFiles, suffix: str) -> None:
    """Warns of label files with no image, which often mean that an image was renamed."""
    used = set(filter(None, files.values()))
    orphans = [
        each
        for folder in sorted({file.parent for file in used})
        for each in with_suffix(folder, suffix)
        if each not in used
        and not each.stem.lower().startswith(("classes", "readme", "license"))
        and not canonical_split(each.stem)
    ]
    if orphans:
        _log.warning(
            "Label files with no image were left out: %s, such as %s.",
            f"{len(orphans):,}",
            orphans[0],
        )
