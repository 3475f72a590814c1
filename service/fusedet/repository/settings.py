"""model.toml: the part of a model folder that users edit."""

from pathlib import Path
from typing import Annotated, Any

import tomlkit
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from tomlkit.exceptions import TOMLKitError

from fusedet.core.errors import ModelError
from fusedet.repository.files import read_text, write_atomically
from fusedet.spec.detr import DetrSettings
from fusedet.spec.image_size import ImageSize, parse_rect
from fusedet.spec.options import GraphOptions
from fusedet.spec.params import NmsParams
from fusedet.spec.tensor_io import Preprocessing

FILE = "model.toml"
FORMAT_VERSION = 1
_TEMPLATE = f"""\
format_version = {FORMAT_VERSION}
source = ""

# For requests that do not choose: conf, iou, max_det, classes, agnostic_nms, class_conf.
[defaults]
"""
_Side = Annotated[int, Field(gt=0, strict=True)]


class ModelSettings(GraphOptions):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = Field(FORMAT_VERSION, ge=1)
    source: str = Field(min_length=1)
    labels: tuple[str, ...] | str | None = None
    imgsz: tuple[_Side, _Side] | _Side | str | None = None
    defaults: NmsParams = NmsParams()
    preprocess: Preprocessing = Preprocessing()

    @field_validator("imgsz")
    @classmethod
    def _only_rect_is_text(cls, imgsz: Any) -> Any:
        if isinstance(imgsz, str) and not parse_rect(imgsz):
            raise ValueError
        return imgsz

    @field_validator("detr")
    @classmethod
    def _empty_is_absent(cls, detr: DetrSettings | None) -> DetrSettings | None:
        """A table with only comments must not need another plan."""
        return None if detr == DetrSettings() else detr

    @property
    def image_size(self) -> ImageSize | None:
        if isinstance(self.imgsz, str):
            return parse_rect(self.imgsz)
        return (self.imgsz, self.imgsz) if isinstance(self.imgsz, int) else self.imgsz


_TABLES: dict[str, type[BaseModel]] = {
    "defaults": NmsParams,
    "preprocess": Preprocessing,
    "detr": DetrSettings,
}


def read_settings(folder: Path) -> ModelSettings:
    path = folder / FILE
    values = _parse(path).unwrap()
    version = values.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(f"{path} has format_version {version}, from a later fusedet. Upgrade.")
    try:
        return ModelSettings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"] if str(part).isidentifier())
        raise ModelError(f"{path}: {key}: {_explain(problem)}.") from error


def update_settings(folder: Path, **values: Any) -> None:
    """Keeps the user's comments, and the other values."""
    path = folder / FILE
    document = _parse(path) if path.exists() else tomlkit.parse(_TEMPLATE)
    document.update({key: value for key, value in values.items() if value is not None})
    write_atomically(path, tomlkit.dumps(document).encode())


def note_assumptions(folder: Path, assumed: DetrSettings) -> None:
    """Adds a [detr] table of comments, unless the file has that table."""
    document = _parse(folder / FILE)
    if "detr" in document or not (lines := assumed.as_toml()):
        return
    table = tomlkit.table()
    for line in ("The ONNX file does not give these, so they were assumed:", *lines):
        table.add(tomlkit.comment(line))
    update_settings(folder, detr=table)


def _parse(path: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(read_text(path))
    except TOMLKitError as error:
        raise ModelError(f"{path} is not valid TOML: {error}. Correct that line.") from error


def _explain(problem: Any) -> str:
    if problem["type"] == "extra_forbidden":
        table = problem["loc"][0] if problem["loc"][1:] else ""
        known = _TABLES.get(table, ModelSettings)
        return f"there is no such key. Use {', '.join(known.model_fields)}"
    return {
        "labels": "give a list of names, or the path of a file",
        "imgsz": 'give a number of pixels, or [height, width], or "rect"',
        "use_plugins": 'give a list of operators, as in ["Reciprocal"]',
        "source": 'give the ONNX file, as in source = "model.onnx"',
    }.get(problem["loc"][0], problem["msg"].removeprefix("Value error, "))
