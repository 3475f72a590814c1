"""What fusedet knows about an optimised model, whichever backend runs it."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from fusedet.core.errors import ModelError
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.options import Recipe, TaskName
from fusedet.spec.params import NmsParams
from fusedet.spec.tensor_io import TensorIO

UNUSED_LABEL = "N/A"  # transformers' name for an id that is not a class
ModelIO = DetectorIO | TensorIO


class ModelKey(NamedTuple):
    """Identifies a served model in every process. One name may be served with two tasks."""

    name: str
    task: TaskName


def ids_among(names: Sequence[str], wanted: int | str) -> list[int]:
    """The ids for a class name or id. Names win, since some classes are named with digits."""
    ids = [index for index, name in enumerate(names) if name == wanted]
    if not ids and re.fullmatch(r"[0-9]{1,9}", str(wanted)) and int(wanted) < len(names):
        return [int(wanted)]
    return ids


class ModelSpec(BaseModel):
    """Stored in an optimised file's metadata, and in the manifest of each plan made from it."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1, 2] = 1
    source_sha256: str
    recipe: Recipe
    layout: ModelIO
    class_names: tuple[str, ...]
    defaults: NmsParams = NmsParams()
    plugins: dict[str, str] = {}
    exported_thresholds: dict[str, int | float] = {}  # of the NMS that an `nms=True` export had

    def plugins_lacking_from(self, loaded: Mapping[str, str]) -> list[str]:
        return [f"{op} {wanted}" for op, wanted in self.plugins.items() if loaded.get(op) != wanted]

    def ids_of(self, wanted: int | str) -> list[int]:
        return [each for each in ids_among(self.class_names, wanted) if each not in self.unused_ids]

    @property
    def unused_ids(self) -> list[int]:
        label = self.layout.unused_label
        return [index for index, name in enumerate(self.class_names) if name == label]

    def with_labels(self, labels: Sequence[str] | None) -> "ModelSpec":
        if labels is None:
            return self
        if len(labels) != self.layout.classes:
            raise ModelError(
                f"The model has {self.layout.classes} classes, but {len(labels)} labels were "
                "given. Give one label for each class, in the model's order."
            )
        return self.model_copy(update={"class_names": tuple(labels)})
