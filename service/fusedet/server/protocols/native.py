"""fusedet's own protocol: POST images to /v1/models/{name}/{task}, and get their results."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

from pydantic import BaseModel, Field, create_model
from starlette.responses import Response

from fusedet.core.errors import Refusal
from fusedet.pipeline.pipeline import Prediction
from fusedet.pipeline.registry import LoadedModel
from fusedet.server.http.context import RequestContext, query_fields
from fusedet.server.http.endpoint import Endpoint, JsonResponse, Operation, WireProtocol
from fusedet.server.http.inference import Inference
from fusedet.spec.options import TaskName
from fusedet.tasks.base import ImageTask
from fusedet.tasks.params import Fields, ResolvedParams
from fusedet.tasks.registry import TASKS

_ERRORS = 400, 401, 404, 408, 413, 415, 429, 503
_MAX_CACHED_QUERY = 1024
_FORMAT: Any = (
    Literal["json", "jpeg", "png"],
    Field("json", description="jpeg and png return the image with the results drawn on it."),
)


class Speed(BaseModel):
    """Milliseconds. Work on a batch counts in full for each of its images."""

    preprocess: float
    inference: float
    postprocess: float
    queue: float


class Metadata(BaseModel):
    imageCount: int
    model: str
    sourceSha256: str
    backend: Literal["tensorrt", "cpu"]


class Native(WireProtocol):
    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def endpoints(self) -> Iterator[Endpoint]:
        for task in TASKS.values():
            if issubclass(task, ImageTask) and task.route() == task.name:
                yield from self._endpoints_for(task)

    def _endpoints_for(self, task: type[ImageTask[Any]]) -> Iterator[Endpoint]:
        handler = functools.partial(self._predict, task)
        named = Operation(
            id=f"{task.name}_with_model" if task.has_default_route else task.name,
            summary=f"{task.name.title()} with a named model",
            reply=reply_schema(task),
            errors=_ERRORS,
            params=_params_type(task.name),
            can_reply_with_image=task.can_draw,
        )
        if task.has_default_route:
            summary = f"{task.name.title()} with the default {task.noun}"
            first = replace(named, id=task.name, summary=summary)
            yield Endpoint("POST", f"/v1/{task.name}", handler, operation=first)
        yield Endpoint("POST", f"/v1/models/{{name}}/{task.name}", handler, operation=named)

    async def _predict(self, task: type[ImageTask[Any]], request: RequestContext) -> Response:
        model, query = (
            self._inference.admit(request, request.path_params.get("name"), task),
            request.query,
        )
        params = (_resolve_cached if len(query) <= _MAX_CACHED_QUERY else _resolve)(model, query)
        upload = await request.read_upload()
        if upload.fields:
            params = _resolve(model, query, upload.fields)
        kind: Any = getattr(params.values, "format", "json")
        if kind != "json" and len(upload.images) > 1:
            raise Refusal("invalid_parameter", f"format={kind} takes one image. Send one.")
        if kind != "json":
            params = model.task.for_drawing(params)
        with request.running(len(upload.images)):
            predictions = await self._inference.predict(model, upload.images, params)
            if kind != "json":
                file = await self._inference.draw(
                    model, upload.images[0], predictions[0].result, kind
                )
                return Response(file, media_type=f"image/{kind}")
        return results_response(model, predictions)


def results_response(model: LoadedModel[Any], predictions: Sequence[Prediction[Any]]) -> Response:
    """Built by hand, for speed. It must match `reply_schema`."""
    images = [
        {
            "shape": each.result.shape,
            "results": model.task.to_json(each.result),
            "speed": {
                "preprocess": round((each.timing.decode + each.timing.preprocess) * 1000, 3),
                "inference": round(each.timing.inference * 1000, 3),
                "postprocess": round(each.timing.postprocess * 1000, 3),
                "queue": round(each.timing.queue * 1000, 3),
            },
        }
        for each in predictions
    ]
    metadata = {
        "imageCount": len(images),
        "model": model.name,
        "sourceSha256": model.spec.source_sha256,
        "backend": model.info.backend,
    }
    return JsonResponse({"images": images, "metadata": metadata})


def _resolve(model: LoadedModel[Any], query: bytes, fields: Fields = ()) -> ResolvedParams:
    return model.resolve(query_fields(query), fields, kind=_params_type(model.key.task))


_resolve_cached = functools.lru_cache(1024)(_resolve)


@functools.cache
def _params_type(name: TaskName) -> type[BaseModel]:
    task = cast("type[ImageTask[Any]]", TASKS[name])
    own = task.params_type
    return create_model(own.__name__, __base__=own, format=_FORMAT) if task.can_draw else own


@functools.cache
def reply_schema(task: type[ImageTask[Any]]) -> type[BaseModel]:
    image_name, reply_name = task.schema_names
    list_of: Any = list
    image = create_model(
        image_name,
        shape=(tuple[int, int], Field(description="Height and width.", examples=[[1080, 810]])),
        results=(list_of[task.entry_schema], Field(description="By falling confidence.")),
        speed=(Speed, ...),
    )
    return create_model(reply_name, images=(list_of[image], ...), metadata=(Metadata, ...))
