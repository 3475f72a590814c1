"""Reads the right answers for `fusedet eval`: COCO's JSON, or YOLO's text files."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat, ValidationError

from fusedet.errors import FusedetError
from fusedet.offline.sources import Report, Source, find_sources
from fusedet.repository.files import read_text

_log = logging.getLogger(__name__)


class Truth(NamedTuple):
    class_id: int  # the model's
    box: Sequence[float]  # left, top, width, height
    area: float | None = None
    is_crowd: bool = False


@dataclass
class Dataset:
    objects: dict[Source, list[Truth]] = field(default_factory=dict)
    is_relative: bool = False  # whether boxes are shares of the picture


class _Image(BaseModel):
    id: int | str
    file_name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: FiniteFloat | None = None
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: str


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def find_truth(folder: Path, given: Path | None) -> Path | None:
    """None leaves each image to have a text file of its own."""
    if given:
        return given
    found = [each for each in sorted(folder.glob("*.json")) if "annotations" in each.name.lower()]
    if len(found) > 1:
        raise FusedetError(f"{folder} has several annotation files. Choose one with --truth.")
    return found[0] if found else None


def read_dataset(folder: Path, truth: Path | None, names: Sequence[str], report: Report) -> Dataset:
    if truth and not truth.is_dir():
        dataset = _read_coco(folder, truth, names)
    else:
        images = [each for each in find_sources([str(folder)], report) if not each.is_video]
        dataset = Dataset(
            {each: _read_yolo(_label_file(each, truth), len(names)) for each in images}, True
        )
    if not any(dataset.objects.values()):
        raise FusedetError(
            f"No labelled object was found for {folder}. With --truth, name a COCO JSON file, or "
            "a folder of YOLO text files."
        )
    return dataset


def _read_coco(folder: Path, path: Path, names: Sequence[str]) -> Dataset:
    try:
        coco = _Coco.model_validate_json(read_text(path))
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise FusedetError(f"{path} is not COCO annotations: {place}: {problem['msg']}.") from None
    classes, sources = _match_categories(coco.categories, names), {}
    for image in coco.images:
        places = (folder / "images" / image.file_name, folder / image.file_name)
        sources[image.id] = Source(
            str(places[0] if places[0].exists() else places[1]), image.file_name
        )
    dataset = Dataset({source: [] for source in sources.values()})
    for index, each in enumerate(coco.annotations):
        if each.image_id not in sources or each.category_id not in classes:
            raise FusedetError(
                f"{path}: annotation {index} names an image or category that is not listed."
            )
        if (class_id := classes[each.category_id]) is not None:
            dataset.objects[sources[each.image_id]].append(
                Truth(class_id, each.bbox, each.area, each.iscrowd)
            )
    return dataset


def _match_categories(categories: list[_Category], names: Sequence[str]) -> dict[int, int | None]:
    """By name; or in order, if there are as many and no name says otherwise."""
    ordered, folded = sorted(categories, key=lambda each: each.id), [n.casefold() for n in names]
    named = {
        c.id: folded.index(c.name.casefold()) if c.name.casefold() in folded else None
        for c in ordered
    }
    unknown = ", ".join(repr(each.name) for each in ordered if named[each.id] is None)
    if (
        unknown
        and len(ordered) == len(names)
        and all(found in (None, at) for at, found in enumerate(named.values()))
    ):
        _log.warning(
            "The model does not name %s, so categories are taken in its order.", unknown[:200]
        )
        return {each.id: at for at, each in enumerate(ordered)}
    if all(found is None for found in named.values()):
        raise FusedetError(
            "No category is named like a class of the model. "
            "Rename them, or set `labels` in model.toml."
        )
    if unknown:
        _log.warning("The model has no class for %s, so those are left out.", unknown[:200])
    return named


def _label_file(image: Source, folder: Path | None) -> Path:
    if folder:
        inside = (folder / image.name).with_suffix(".txt")
        return inside if inside.exists() else folder / inside.name
    before, found, after = os.path.abspath(image.path).rpartition("/images/")
    apart = Path(f"{before}/labels/{after}").with_suffix(".txt")
    return apart if found and apart.exists() else Path(image.path).with_suffix(".txt")


def _read_yolo(path: Path, classes: int) -> list[Truth]:
    """An image with no file has no objects."""
    objects = []
    for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
        try:
            objects += [_parse_yolo(line, classes)] if line.strip() else []
        except ValueError as error:
            raise FusedetError(f"{path}, line {number}: {error}.") from None
    return objects


def _parse_yolo(line: str, classes: int) -> Truth:
    form = "give a class, then a centre and size or a polygon's corners, from 0 to 1"
    try:
        kind, *values = map(float, line.split())
    except ValueError:
        raise ValueError(form) from None
    if len(values) < 4 or len(values) % 2 or not all(-0.05 <= value <= 1.05 for value in values):
        raise ValueError(form)
    if not (kind.is_integer() and 0 <= kind < classes):
        raise ValueError(f"the class is {kind:g}, and the model's are 0 to {classes - 1}")
    if len(values) == 4:
        x, y, width, height = values
        return Truth(int(kind), (x - width / 2, y - height / 2, width, height))
    left, top = min(values[::2]), min(values[1::2])
    return Truth(int(kind), (left, top, max(values[::2]) - left, max(values[1::2]) - top))
