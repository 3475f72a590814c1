"""Reads a dataset from a COCO JSON file."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from fusedet.core.errors import FusedetError, quoted
from fusedet.evaluation.coco_shapes import read_coco_shapes
from fusedet.evaluation.dataset import Dataset, Object, Size
from fusedet.evaluation.folders import FileIndex, as_path, child
from fusedet.offline.sources import Source
from fusedet.repository.files import read_text

_Length = Annotated[FiniteFloat, Field(ge=0)]


@dataclass(slots=True)
class _Image:
    id: int | str
    file_name: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    width: _Length | None = None
    height: _Length | None = None


@dataclass(slots=True)
class _Annotation:
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, _Length, _Length]
    iscrowd: bool | None = None


@dataclass(slots=True)
class _Category:
    id: int
    name: str


class _Coco(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def split_of(path: Path) -> str:
    """The split in a file's name, such as val2017 in instances_val2017.json."""
    words = path.stem.replace("-", "_").replace(".", "_").split("_")
    return "_".join(w for w in words if w.lower() not in ("instances", "annotations", "coco", ""))


def read_coco(path: Path, folder: Path) -> Dataset:
    coco = _parse(path)
    names = _by_id(path, "category", [(each.id, each.name) for each in coco.categories])
    files = _by_id(path, "image", [(each.id, each.file_name) for each in coco.images])
    order = {key: at for at, key in enumerate(sorted(names, key=int))}
    sources, folders = _find_images(list(dict.fromkeys(files.values())), path, folder)
    objects: dict[Source, list[Object]] = {source: [] for source in sources.values()}
    for index, each in enumerate(coco.annotations):
        image, category, is_crowd = str(each.image_id), str(each.category_id), bool(each.iscrowd)
        if image not in files or category not in names:
            missing = f"category {category}" if image in files else f"image {quoted(each.image_id)}"
            raise FusedetError(f"{path}: annotation {index} names {missing}, which is not listed.")
        objects[sources[files[image]]].append(
            Object(order[category], each.bbox, is_crowd, is_crowd)
        )
    if coco.annotations and all(max(each.bbox) <= 1 for each in coco.annotations):
        raise FusedetError(f"{path} has no box larger than 1. Give each bbox in pixels.")
    sizes: dict[Source, Size] = {
        sources[each.file_name]: (each.width, each.height)
        for each in coco.images
        if each.width and each.height
    }
    dataset = Dataset("COCO", folders, [path], names_path=path)
    dataset.names = {at: names[key] for key, at in order.items()}
    for source, image_objects in objects.items():
        dataset.add(source, image_objects, sizes.get(source))
    images = {key: sources[name] for key, name in files.items()}
    dataset.read_shapes = lambda: read_coco_shapes(path, images).__getitem__
    return dataset


def _without_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    """Drops an annotation's polygons, which would take several times the file's size in memory."""
    if "category_id" not in entry or "bbox" not in entry:
        return entry
    return {key: entry[key] for key in _Annotation.__match_args__ if key in entry}


def _parse(path: Path) -> _Coco:
    try:
        content = json.loads(read_text(path), object_hook=_without_polygons)
    except (ValueError, RecursionError) as error:
        raise FusedetError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise FusedetError(
            f"{path} is not COCO annotations, which have `images`, `annotations` and `categories`."
        )
    try:
        return _Coco.model_validate(content)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))
        raise FusedetError(f"{path} is not COCO annotations: {place}: {problem['msg']}.") from None


def _by_id(path: Path, kind: str, pairs: list[tuple[int | str, str]]) -> dict[str, str]:
    """Indexes names by id as text, since some tools write 1 in one list and "1" in another."""
    names: dict[str, str] = {}
    for key, name in pairs:
        if (other := names.setdefault(str(key), name)) != name:
            raise FusedetError(
                f"{path}: {quoted(other)} and {quoted(name)} both have the id {quoted(key)}. "
                f"Give each {kind} its own."
            )
    return names


def _find_images(
    file_names: list[str], path: Path, folder: Path
) -> tuple[dict[str, Source], list[Path]]:
    """Returns the image for each file name, and the folders in which images were found."""
    images, split = child(folder, "images"), split_of(path)
    places = [images, folder, folder / split, images / split, path.parent]
    folders = [each for each in dict.fromkeys(places) if each.is_dir()]
    name_counts = Counter(as_path(name).name for name in file_names)
    index, sources, used = FileIndex(), {}, set()
    for name in file_names:
        listed = as_path(name)
        variants = [Path(name), listed]
        if name_counts[listed.name] == 1:  # The listed folders may be from another machine.
            variants.append(Path(listed.name))
        found = folders[0] / listed  # A missing image is reported under this path.
        for variant, each in ((s, f) for s in dict.fromkeys(variants) for f in folders):
            if file := index.first([each / variant]):
                found = file
                used.add(file.parent if variant.is_absolute() else each)
                break
        sources[name] = Source(str(found), str(listed))
    if file_names and not used:
        raise FusedetError(
            f"None of the images in {path}, such as {quoted(file_names[0])}, is in "
            f"{' or '.join(map(str, folders))}. Name their folder, and give the file to --truth."
        )
    return sources, sorted(used)
