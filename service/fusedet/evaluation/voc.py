"""Reads Pascal VOC's XML files."""

import math
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from fusedet.core.errors import FusedetError, quoted
from fusedet.evaluation.dataset import Dataset, Object, Size
from fusedet.offline.sources import Source
from fusedet.repository.files import read_bytes

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def read_voc(dataset: Dataset, files: Mapping[Source, Path | None]) -> None:
    ids: dict[str, int] = {}
    for image, path in files.items():
        if path is None:
            dataset.add(image, [])
            continue
        root = _parse(path)
        objects = [
            _object(f"{path}, object {number}", each, ids)
            for number, each in enumerate(root.findall("{*}object"), 1)
        ]
        dataset.add(image, objects, _size(str(path), root))
    dataset.names = dict(enumerate(ids))


def _parse(path: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(read_bytes(path))  # It fetches no external entity.
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FusedetError(
            f"{path} is not valid XML: {error}. Correct it, and save it as UTF-8."
        ) from None
    if root.tag.rpartition("}")[2] != "annotation":
        raise FusedetError(
            f"{path} starts with {quoted(root.tag)}, not 'annotation'. Export it as Pascal VOC."
        )
    return root


def _object(place: str, element: ElementTree.Element, ids: dict[str, int]) -> Object:
    if not (name := _text(element, "name")):
        raise FusedetError(f"{place} has no <name>. Give it its class.")
    left, top, right, bottom = (
        _number(place, element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")
    )
    if right < left or bottom < top:
        raise FusedetError(f"{place}: xmax or ymax is less than xmin or ymin. Swap them.")
    if (is_difficult := _FLAGS.get(_text(element, "difficult").lower())) is None:
        raise FusedetError(f"{place}: <difficult> must be 0 or 1.")
    box = left, top, right - left, bottom - top
    return Object(ids.setdefault(name, len(ids)), box, is_ignored=is_difficult)


def _size(place: str, root: ElementTree.Element) -> Size | None:
    """The image's size, or None, since some tools write 0 or leave it out."""
    width, height = (
        _number(place, root, side) if _text(root, side) else 0
        for side in ("size/width", "size/height")
    )
    return (width, height) if min(width, height) > 0 else None


def _text(element: ElementTree.Element, path: str) -> str:
    return element.findtext("{*}" + path.replace("/", "/{*}"), "").strip()


def _number(place: str, element: ElementTree.Element, path: str) -> float:
    text = _text(element, path)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise FusedetError(
        f"{place}: {path} is {quoted(text) if text else 'missing'}. Give a number of pixels."
    )
