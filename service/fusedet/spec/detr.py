"""What a transformer detector's ONNX file does not say about its own images and scores."""

import json
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict

from fusedet.spec.tensor_io import Level, Spread


class DetrSettings(BaseModel):
    """The [detr] table of model.toml. A value that is None is left to fusedet."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    antialias: bool | None = None  # Pillow's bilinear filter, or else OpenCV's
    mean: tuple[Level, Level, Level] | None = None
    std: tuple[Spread, Spread, Spread] | None = None
    scores: Literal["sigmoid", "softmax"] | None = None  # for an export that gives logits

    def over(self, others: "DetrSettings") -> "DetrSettings":
        return others.model_copy(update=self.model_dump(exclude_none=True))

    def as_toml(self) -> list[str]:
        values = self.model_dump(exclude_none=True)
        return [f"{key} = {json.dumps(value)}" for key, value in values.items()]


class DetrExport(BaseModel):
    """How an exported transformer detector was read."""

    model_config = ConfigDict(frozen=True)

    family: str
    given: DetrSettings  # by model.toml, or by the export itself
    assumed: DetrSettings
    assumes_size: bool = False

    @property
    def settings(self) -> DetrSettings:
        return self.given.over(self.assumed)

    @property
    def antialias(self) -> bool:
        given = self.given.antialias
        return bool(self.assumed.antialias if given is None else given)

    def report(self) -> Iterator[tuple[str, str]]:
        yield "Family", self.family
        if lines := self.given.as_toml():
            yield "Given", ", ".join(lines)
        if lines := self.assumed.as_toml():
            yield "Assumed", f"{', '.join(lines)}. To change these, use [detr] in model.toml."
        if self.assumes_size:
            yield "Assumed", "the size, since the file names none. To change it, use --imgsz."
