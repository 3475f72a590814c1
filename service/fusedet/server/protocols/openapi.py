"""The replies and requests as OpenAPI shows them. For speed, routes build replies without these."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from fusedet.server.http.errors import STATUSES
from fusedet.spec.model import MAX_DETECTIONS, Fallback, NmsParams, Precision, Recipe, Task

MAX_LABELS = 1000


class Box(BaseModel):
    """Corners, in the pixels of the upright image."""

    x1: float
    y1: float
    x2: float
    y2: float


class Label(BaseModel):
    class_id: int = Field(alias="class")
    name: str
    confidence: float


class Detection(Label):
    box: Box


class Speed(BaseModel):
    """Milliseconds. Work on a batch counts in full for each of its images."""

    preprocess: float
    inference: float
    postprocess: float


class ImageResults(BaseModel):
    shape: tuple[int, int] = Field(description="Height and width.", examples=[[1080, 810]])
    results: list[Detection] = Field(description="By falling confidence.")
    speed: Speed


class Metadata(BaseModel):
    imageCount: int
    model: str
    sourceSha256: str
    backend: Literal["tensorrt", "cpu"]


class Detections(BaseModel):
    images: list[ImageResults]
    metadata: Metadata


class ImageLabels(BaseModel):
    shape: tuple[int, int] = Field(description="Height and width.", examples=[[1080, 810]])
    results: list[Label] = Field(description="By falling confidence.")
    speed: Speed


class Classifications(BaseModel):
    images: list[ImageLabels]
    metadata: Metadata


class ModelEntry(BaseModel):
    name: str
    task: Task
    sourceSha256: str
    recipe: Recipe
    precision: Precision
    imageSize: tuple[int, int] | None = Field(description="Height and width; null for tensors.")
    maxBatch: int
    classes: tuple[str, ...]
    unusedClasses: list[int] = Field(description="Ids in `classes` that are gaps, and never found.")
    defaults: NmsParams
    fallbacks: list[Fallback] = Field(description="Faster engines that were given up, and why.")


class Models(BaseModel):
    models: list[ModelEntry]
    backend: Literal["tensorrt", "cpu"]
    device: str
    runtimeVersion: str
    jpegDecoder: Literal["nvjpeg", "cpu"]


class Status(BaseModel):
    status: Literal["ok"] = "ok"


class Cause(BaseModel):
    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="The cause and the fix, for people.")


class Error(BaseModel):
    error: Cause


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    def codes(status: int) -> str:
        return ", ".join(f"`{code}`" for code, its in STATUSES.items() if its == status)

    return {status: {"model": Error, "description": codes(status)} for status in statuses}


IMAGE_ERRORS = error_responses(400, 401, 404, 408, 413, 415, 429, 503)
_FRACTION = {"type": "number", "minimum": 0, "maximum": 1}
DETECT_PARAMETERS: dict[str, dict[str, Any]] = {
    "conf": {**_FRACTION, "description": "Keep boxes that score above this. Usually 0.25."},
    "iou": {**_FRACTION, "description": "Drop a box that overlaps a better one more. Usually 0.7."},
    "max_det": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_DETECTIONS,
        "description": "The most boxes for an image. Usually 300.",
    },
    "classes": {"type": "string", "description": "Names or ids to keep, with commas between."},
    "agnostic_nms": {"type": "boolean", "description": "Let boxes suppress other classes too."},
    "tile": {"type": "boolean", "description": "Also look in tiles, for small objects."},
    "format": {
        "type": "string",
        "enum": ["json", "jpeg", "png"],
        "description": "A picture has the boxes drawn.",
    },
}
CLASSIFY_PARAMETERS: dict[str, dict[str, Any]] = {
    "top_k": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_LABELS,
        "description": "The number of labels. Usually 5.",
    },
}
_FILE = {"type": "string", "format": "binary"}
IMAGE_REPLY: dict[int | str, dict[str, Any]] = {
    200: {"content": {f"image/{kind}": {"schema": _FILE} for kind in ("jpeg", "png")}}
}
_BASE64 = {"type": "string", "description": "Base64, or a data URL."}
_GREY_PIXEL = (  # a PNG
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGMoAgAAdABznPQ6lgAAAABJRU5ErkJggg=="
)
_CLASS_LIST = {"type": "array", "items": {"type": ["string", "integer"]}}


def image_request(parameters: dict[str, dict[str, Any]], *path_parameters: str) -> dict[str, Any]:
    """The form lists no parameter: Swagger UI would make up values that override the query's."""
    form = {"file": {"type": "array", "items": _FILE, "minItems": 1}}
    in_json = {"image": _BASE64, "images": {"type": "array", "items": _BASE64}, **parameters}
    if "classes" in parameters:
        in_json["classes"] = {"anyOf": [parameters["classes"], _CLASS_LIST]}
    bodies = {
        "multipart/form-data": {"type": "object", "properties": form, "required": ["file"]},
        "application/octet-stream": _FILE,
        "application/json": {"type": "object", "properties": in_json},
    }
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in path_parameters
    ]
    in_query = [
        {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        for name, schema in parameters.items()
    ]
    content: dict[str, dict[str, Any]] = {
        kind: {"schema": schema} for kind, schema in bodies.items()
    }
    content["application/json"]["example"] = {"image": _GREY_PIXEL}
    description = "A form or JSON may also hold the parameters, and then overrides the query."
    body = {"required": True, "description": description, "content": content}
    return {"parameters": in_path + in_query, "requestBody": body}
