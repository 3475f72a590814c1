"""Works out where a dataset keeps its images, labels and class names, and reads it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusedet.core.errors import FusedetError
from fusedet.evaluation import data_yaml
from fusedet.evaluation.coco import read_coco, split_of
from fusedet.evaluation.data_yaml import DataYaml, read_data_yaml
from fusedet.evaluation.dataset import Dataset
from fusedet.evaluation.folders import child, entries, with_suffix
from fusedet.evaluation.images import images_in, images_in_set
from fusedet.evaluation.label_files import pair_files, warn_of_orphans
from fusedet.evaluation.name_files import names_file, yaml_above, yaml_in
from fusedet.evaluation.splits import canonical_split, choose_split
from fusedet.evaluation.voc import read_voc
from fusedet.evaluation.yolo import read_yolo
from fusedet.offline.sources import Report, Source
from fusedet.repository.labels import read_labels


@dataclass(frozen=True)
class _Search:
    folder: Path
    label_folder: Path | None
    config: DataYaml | None
    report: Report


def read_dataset(path: Path, truth: Path | None, split: str | None, report: Report) -> Dataset:
    dataset = _read(path, truth, split, report)
    if not any(len(each.objects) for each in dataset.labels.values()):
        raise FusedetError(
            f"No labelled object was found for {', '.join(map(str, dataset.image_paths or [path]))}"
            ". Choose another --split, or with --truth, name a COCO JSON file or a folder of "
            "YOLO or VOC files."
        )
    return dataset


def _read(path: Path, truth: Path | None, split: str | None, report: Report) -> Dataset:
    folder, config = path if path.is_dir() else path.parent, None
    if not path.is_dir() and path.suffix.lower() not in (*data_yaml.SUFFIXES, ".json"):
        raise FusedetError(f"{path} is not a dataset. Name a folder, a data.yaml or COCO's JSON.")
    for file in (each for each in (truth, path) if each and not each.is_dir()):
        if file.suffix.lower() in data_yaml.SUFFIXES:
            config = config or read_data_yaml(file)
        elif file.suffix.lower() in (".txt", ".xml"):
            raise FusedetError(f"{file} holds one image's labels. Give its folder to --truth.")
        elif split:
            raise FusedetError(f"{file} is a single split. Leave out --split.")
        else:
            is_nested = file is path and folder.resolve().name.lower() == "annotations"
            return read_coco(file, Path(os.path.normpath(folder / "..")) if is_nested else folder)
    label_folder = truth if truth and truth.is_dir() else None
    return _read_folder(_Search(folder, label_folder, config, report), split)


def _read_folder(search: _Search, split: str | None) -> Dataset:
    """Tries each layout in turn."""
    folder, takes_json = search.folder, not (search.label_folder or search.config)
    json_here = [
        each for each in with_suffix(folder, ".json") if "annotations" in each.name.lower()
    ]
    if takes_json and json_here and (not split or any(map(split_of, json_here))):
        return _read_one_json(json_here, folder, split)
    config = search.config or yaml_in(folder)
    search = replace(search, config=config)
    if config and config.splits and config.path.parent.samefile(folder):
        name = choose_split(config.splits, split or _named_split(search), config.path)
        return replace(_read_files(search, config.images_of(name)), split=name)
    json_in_subfolder = with_suffix(child(folder, "annotations"), ".json")
    if takes_json and json_in_subfolder and not child(folder, "labels").is_dir():
        instances = [
            each for each in json_in_subfolder if each.name.lower().startswith("instances")
        ]
        return _read_one_json(instances or json_in_subfolder, folder, split)
    if roots := _voc_roots(folder):
        return _read_voc_root(search, roots, split)
    if splits := _split_folders(folder, split):
        name = choose_split(splits, split or _named_split(search), folder)
        return replace(_read_folder(replace(search, folder=splits[name]), None), split=name)
    if split:
        raise FusedetError(f"{folder} has no splits. Leave out --split.")
    return _read_files(search, [folder])


def _read_one_json(files: Sequence[Path], folder: Path, split: str | None) -> Dataset:
    splits = {split_of(each): each for each in files}
    if len(files) == 1 and not split and not canonical_split(*splits):
        return read_coco(files[0], folder)
    if len(splits) < len(files) or not (split or any(map(canonical_split, splits))):
        raise FusedetError(f"{folder} has several annotation files. Choose one with --truth.")
    name = choose_split(splits, split, folder)
    return replace(read_coco(splits[name], folder), split=name)


def _voc_roots(folder: Path) -> list[Path]:
    """Finds VOC datasets: the folder itself, or the year folders of a VOCdevkit."""
    years = [*entries(folder), *entries(child(folder, "VOCdevkit"))]
    roots = [folder, *(each for each in years if re.fullmatch(r"VOC\d{4}", each.name))]
    return [each for each in roots if child(each, "JPEGImages").is_dir()]


def _read_voc_root(search: _Search, roots: Sequence[Path], split: str | None) -> Dataset:
    if len(roots) > 1:
        raise FusedetError(f"Name one of these datasets: {', '.join(map(str, roots))}.")
    images, main = child(roots[0], "JPEGImages"), child(child(roots[0], "ImageSets"), "Main")
    # VOC has a list such as cat_val.txt for each class, too.
    sets = {e.stem: e for e in with_suffix(main, ".txt") if "_" not in e.stem or e.stem == split}
    if not (sets or split):
        return _read_files(search, [images])
    name = choose_split(sets, split, roots[0])
    return replace(_read_files(search, [sets[name]], images_in_set(sets[name], images)), split=name)


def _split_folders(folder: Path, wanted: str | None) -> dict[str, Path]:
    for parent in (child(folder, "images"), folder):
        found = {
            each.name: each
            for each in entries(parent)
            if (canonical_split(each.name) or each.name == wanted) and each.is_dir()
        }
        kinds = set(map(canonical_split, found))
        if found and (wanted or "val" in kinds or len(kinds) > 1):  # `train` alone may be a class.
            return found
    return {}


def _named_split(search: _Search) -> str | None:
    """The split that --truth points into, as in labels/test or test/labels."""
    parts = search.label_folder.resolve().parts[-2:] if search.label_folder else ()
    return next(filter(None, map(canonical_split, reversed(parts))), None)


def _read_files(search: _Search, paths: list[Path], images: list[Source] | None = None) -> Dataset:
    images = images_in(paths, search.report) if images is None else images
    suffix, files = pair_files(images, search.label_folder)
    if all(each.is_dir() for each in paths):  # A list leaves images out on purpose.
        warn_of_orphans(files, suffix)
    folders = sorted({each.parent for each in files.values() if each})
    dataset = Dataset("VOC" if suffix == ".xml" else "YOLO", paths, folders)
    dataset.unlabelled = sum(each is None for each in files.values())
    if suffix == ".xml":
        read_voc(dataset, files)
        return dataset
    config = search.config or yaml_above(search.folder)
    if config and config.names:
        dataset.names, dataset.names_path = config.names, config.path
    elif path := names_file(search.folder, folders):
        dataset.names, dataset.names_path = dict(enumerate(read_labels(path))), path
    read_yolo(dataset, files, config.kpt_shape if config else None)
    return dataset
