"""The detection parameters that a request may set and that a model stores defaults for."""

import struct
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

MAX_DETECTIONS = 1000
# The values of a job's `mask_form`. A tile's bits have a lower limit. A worker may give bits in
# place of any outline.
AS_BITS, NO_MASKS, AS_TILE_BITS, AS_OUTLINES = range(4)
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class NmsParams(BaseModel):
    # The OpenAPI document, the commands' options and the Python arguments come from these fields.
    model_config = ConfigDict(frozen=True, extra="forbid")

    conf: Fraction = Field(default=0.25, description="Keep boxes that score above this.")
    iou: Fraction = Field(
        default=0.7, description="Drop a box that overlaps a better one by more than this."
    )
    max_det: int = Field(
        default=300, ge=1, le=MAX_DETECTIONS, description="The maximum number of boxes per image."
    )
    classes: tuple[int | str, ...] | None = Field(
        default=None, description="The class names or ids to keep, separated by commas."
    )
    agnostic_nms: bool = Field(
        default=False, description="Let a box suppress boxes of other classes too."
    )
    # Left out of stored files while it is None, since version 0.1.0 refuses unknown fields.
    class_conf: dict[str, Fraction] | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="Replaces conf for some classes, as in person:0.5,car:0.3.",
    )


def pack_params(
    params: NmsParams,
    class_ids: Sequence[int] | None,
    mask_classes: int,
    mask_form: int = AS_BITS,
) -> bytes:
    """The end of a job's record, as `runtime.jobs.job_type` lays it out. None keeps all classes."""
    mask = np.full(mask_classes, class_ids is None)
    mask[list(class_ids or ())] = True
    values = params.conf, params.iou, params.max_det, params.agnostic_nms, mask_form
    return struct.pack("<ffiHH", *values) + np.packbits(mask).tobytes()


def parameter_schemas(model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """The JSON Schema of each field. An optional field's is that of its value."""
    properties = model.model_json_schema()["properties"]
    return {name: {**schema.pop("anyOf", [{}])[0], **schema} for name, schema in properties.items()}
