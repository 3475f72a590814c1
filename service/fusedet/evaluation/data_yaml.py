"""Reads the data.yaml of Ultralytics and Roboflow. Its `download` is never run or fetched."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, field_validator

from fusedet.core.errors import FusedetError, quoted
from fusedet.evaluation.dataset import KptShape
from fusedet.evaluation.folders import as_path
from fusedet.offline.failures import printable
from fusedet.repository.files import read_text

_TASKS_WITH_POLYGONS = "segment", "obb"  # as Ultralytics names them
_log = logging.getLogger(__name__)
SUFFIXES = (".yaml", ".yml")
_SPLITS = ("train", "val", "valid", "validation", "test", "minival")
_EXPECTED = {
    "names": "a list of class names, or a name for each id",
    "nc": "the number of classes",
    "kpt_shape": "the number of keypoints and then 2 or 3, such as [17, 3]",
}


class _Loader(yaml.BaseLoader):
    """Builds no objects, and leaves every value as text: a class may be named `no` or `010`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:  # PyYAML would keep the last.
                problem = f"{quoted(key.value)} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


class _Keys(BaseModel):
    names: dict[NonNegativeInt, str] | None = None
    nc: int | None = None
    path: str = ""
    task: str = ""
    kpt_shape: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(ge=2, le=3)]] | None = None
    splits: dict[str, str | list[str]]

    @field_validator("names", mode="before")
    @classmethod
    def _names_by_id(cls, names: object) -> object:
        return dict(enumerate(names)) if isinstance(names, list) else names


@dataclass(frozen=True)
class DataYaml:
    path: Path
    names: dict[int, str] | None
    kpt_shape: KptShape | None
    splits: dict[str, list[str]]
    root: str

    def images_of(self, split: str) -> list[Path]:
        """The split's image folders, or the text files that list its images."""
        paths = []
        for entry in self.splits[split]:
            if not (found := self.find(entry)):
                root = printable(str(self.path.parent / as_path(self.root)))
                raise FusedetError(
                    f"{self.path}: {split} is {quoted(entry)}, which is not in {root}. Correct it "
                    "or `path`, or choose another --split. Nothing is downloaded."
                )
            paths.append(found)
        if self.root and not self._roots() and as_path(self.root).name != self._folder_name:
            _log.warning(
                "%s: `path` is %s, which is missing, so the file's own folder is used.",
                self.path,
                quoted(self.root),
            )
        return paths

    def find(self, entry: str) -> Path | None:
        """The existing path that a split's entry refers to, or None."""
        paths = (
            path
            for root in self._roots() or [self.path.parent]
            for path in _candidates(root, entry)
        )
        return next(filter(os.path.exists, paths), None)

    def _roots(self) -> list[Path]:
        """Ultralytics takes `path` from the working folder, or from a `datasets` folder."""
        here, root = self.path.parent, Path(os.path.expanduser(as_path(self.root)))
        starts = [here, Path(), here / "datasets", here / "../datasets"] if root.name else [here]
        return [start / root for start in starts if os.path.isdir(start / root)]

    @property
    def _folder_name(self) -> str:
        return self.path.resolve().parent.name


def _candidates(root: Path, entry: str) -> Iterator[Path]:
    """Yields the paths that a split's entry may refer to, most likely first."""
    path = Path(os.path.expanduser(as_path(entry)))
    if path.parts[:1] == ("..",) and len(path.parts) > 1:
        yield root.joinpath(*path.parts[1:])  # Roboflow writes ../valid/images for valid/images.
    yield root / path
    # The dataset may have moved. images/ alone could hold every split, so it is not enough.
    for first in range(1, len(path.parts) - (path.name.lower() == "images")):
        yield root.joinpath(*path.parts[first:])


def read_data_yaml(path: Path) -> DataYaml:
    given = {key: value for key, value in _load(path).items() if value not in ("", "~", "null", [])}
    try:
        keys = _Keys.model_validate(
            given | {"splits": {k: given[k] for k in _SPLITS if k in given}}
        )
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        key = str(location[1] if location[0] == "splits" else location[0])
        expected = _EXPECTED.get(key, "a path, or a list of paths" if key in _SPLITS else "text")
        raise FusedetError(f"{path}: `{key}` must be {expected}.") from None
    if not keys.names and not keys.splits:
        raise FusedetError(f"{path} describes no dataset. Give it `names` and `val`.")
    if keys.names and keys.nc not in (None, len(keys.names)):
        raise FusedetError(
            f"{path}: `nc` is {keys.nc}, but `names` has {len(keys.names)}. Correct one of them."
        )
    return DataYaml(
        path,
        keys.names or None,
        keys.kpt_shape or ("polygons" if keys.task in _TASKS_WITH_POLYGONS else None),
        {name: [each] if isinstance(each, str) else each for name, each in keys.splits.items()},
        keys.path,
    )


def _load(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_text(path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise FusedetError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise FusedetError(f"{path} is not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise FusedetError(f"{path} is nested too deeply to be a data.yaml.") from None
    return content if isinstance(content, dict) else {}
