"""Finds the data.yaml or classes.txt that names a folder's classes."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fusedet.core.errors import FusedetError
from fusedet.evaluation import data_yaml
from fusedet.evaluation.data_yaml import DataYaml, read_data_yaml
from fusedet.evaluation.folders import child, with_suffix
from fusedet.evaluation.images import images_in_list, is_list
from fusedet.evaluation.splits import canonical_split
from fusedet.repository.files import read_bytes

_log = logging.getLogger(__name__)
_YAML_STEMS = ("data", "dataset")
_NAME_FILES = ("classes.txt", "obj.names")


def yaml_in(folder: Path) -> DataYaml | None:
    """Reads the folder's data.yaml, or any other YAML file there that has `names`."""
    files = with_suffix(folder, *data_yaml.SUFFIXES)
    found = [each for each in files if each.stem.lower() in _YAML_STEMS] or [
        each for each in files if re.search(rb"(?m)^(\xef\xbb\xbf)?names *:", read_bytes(each))
    ]
    if len(found) > 1:
        raise FusedetError(f"Name one of these datasets: {', '.join(map(str, found))}.")
    return read_data_yaml(found[0]) if found else None


def yaml_above(folder: Path) -> DataYaml | None:
    """Finds the data.yaml of the dataset that a split's folder belongs to."""
    folder = Path(os.path.abspath(folder))
    for parent in folder.parents[:3]:
        try:
            config = yaml_in(parent) if os.access(parent, os.R_OK) else None
        except FusedetError as error:  # It may have nothing to do with this folder.
            _log.warning("No class names are taken from %s. %s", parent, error)
            continue
        if config and (parent in _possible_roots(folder) or _covers(config, folder)):
            return config
    return None


def _covers(config: DataYaml, folder: Path) -> bool:
    """Whether any of the config's splits overlaps the folder."""
    paths = [config.find(entry) for split in config.splits.values() for entry in split]
    for path in filter(None, paths):
        places = [each.path for each in images_in_list(path)] if is_list(path) else [str(path)]
        for place in (Path(os.path.abspath(each)) for each in places):
            if place.is_relative_to(folder) or folder.is_relative_to(place):
                return True
    return False


def _possible_roots(folder: Path) -> Iterator[Path]:
    """Yields the parents that may be the dataset's root, as above images/val or valid/images."""
    folder = Path(os.path.abspath(folder))
    while folder.name.lower() in ("images", "obj_train_data") or canonical_split(folder.name):
        yield (folder := folder.parent)


def names_file(folder: Path, label_folders: Sequence[Path]) -> Path | None:
    """Finds the list of class names that labelImg, Label Studio or CVAT writes."""
    folders = [*label_folders[:1], folder, *_possible_roots(folder)]
    files = (child(each, name) for each in folders for name in _NAME_FILES)
    return next(filter(os.path.isfile, files), None)
