"""The Open Inference Protocol (KServe v2) over REST."""

import asyncio
from collections.abc import Sequence
from typing import Any

import numpy as np
from fastapi import APIRouter, FastAPI, Request, Response

from fusedet import __version__
from fusedet.core.errors import Refusal, quoted
from fusedet.pipeline.inferring import infer, infer_from_image
from fusedet.pipeline.pipeline import Found, detect_all
from fusedet.pipeline.registry import CatalogModel, DetectOptions
from fusedet.runtime.tensors import Tensors
from fusedet.server.http.bodies import Upload, check_count, require_images
from fusedet.server.http.context import Exchange
from fusedet.server.http.inference import Service, all_or_none, for_each_image
from fusedet.server.protocols import oip_wire
from fusedet.server.protocols.oip_wire import BYTES, DATATYPES, HEADER_LENGTH, InferRequest
from fusedet.server.protocols.status import not_ready
from fusedet.spec.tensor_io import FREE, TensorInfo, TensorIO
from fusedet.tasks.params import Asked

_IMAGES = TensorInfo(name="encoded_images", dtype=BYTES, shape=(FREE,))
_DETECTIONS = (
    TensorInfo(name="counts", dtype="int32", shape=(FREE,)),
    TensorInfo(name="boxes", dtype="float32", shape=(FREE, FREE, 4)),
    TensorInfo(name="scores", dtype="float32", shape=(FREE, FREE)),
    TensorInfo(name="classes", dtype="int32", shape=(FREE, FREE)),
    TensorInfo(name="labels", dtype=BYTES, shape=(FREE, FREE)),
)


def add_oip_routes(app: FastAPI, service: Service) -> None:
    """The protocol has its own OpenAPI document, so these are not in ours."""
    router = APIRouter(prefix="/v2", include_in_schema=False)

    def find(request: Request) -> CatalogModel:
        _check_version(request)
        return service.catalog().find(request.path_params["name"], None)

    @router.get("")
    async def server_metadata() -> dict[str, Any]:
        return {"name": "fusedet", "version": __version__, "extensions": ["binary_tensor_data"]}

    @router.get("/health/live")
    async def live() -> dict[str, bool]:
        return {"live": True}

    @router.get("/health/ready", response_model=None)
    async def ready() -> Response | dict[str, bool]:
        return {"ready": True} if service.ready else not_ready(service, "/v2")

    async def model_ready(request: Request) -> Response | dict[str, Any]:
        return (
            {"name": find(request).name, "ready": True}
            if service.ready
            else not_ready(service, "/v2")
        )

    async def model_metadata(request: Request) -> dict[str, Any]:
        model = find(request)
        inputs = [each for form in _input_forms(model) for each in form]
        return {
            "name": model.name,
            "versions": ["1"],
            "platform": "tensorrt_plan" if model.info.backend == "tensorrt" else "onnxruntime_onnx",
            "inputs": list(map(_metadata, inputs)),
            "outputs": list(map(_metadata, _outputs(model))),
        }

    async def model_infer(request: Request) -> Response:
        name = request.path_params["name"]
        exchange = Exchange(service, request.scope, request.receive, name, None)
        _check_version(request)
        with exchange.share:
            asked = await _read_request(exchange, service.settings.max_body_bytes)
            _check_tensors(exchange.model, asked)
            outputs = await _run(service, exchange, asked)
            body, length = await asyncio.to_thread(oip_wire.format_reply, name, asked, outputs)
        if length is None:
            return Response(body, media_type="application/json")
        return Response(body, 200, {HEADER_LENGTH: str(length)}, "application/octet-stream")

    for model in ("/models/{name}", "/models/{name}/versions/{version}"):
        router.add_api_route(model, model_metadata)
        router.add_api_route(f"{model}/ready", model_ready, response_model=None)
        router.add_api_route(f"{model}/infer", model_infer, methods=["POST"])
    app.include_router(router)


def _check_version(request: Request) -> None:
    if (version := request.path_params.get("version", "1")) != "1":
        raise Refusal("unknown_model", f"There is no version {quoted(version)}. Use 1, or none.")


def _input_forms(model: CatalogModel) -> list[Sequence[TensorInfo]]:
    """A classifier takes either its own tensor or images."""
    own: list[Sequence[TensorInfo]] = (
        [model.layout.inputs] if isinstance(model.layout, TensorIO) else []
    )
    return own if model.task == "tensors" else [*own, [_IMAGES]]


def _outputs(model: CatalogModel) -> Sequence[TensorInfo]:
    return model.layout.outputs if isinstance(model.layout, TensorIO) else _DETECTIONS


def _metadata(tensor: TensorInfo) -> dict[str, Any]:
    return {"name": tensor.name, "datatype": DATATYPES[tensor.dtype], "shape": tensor.shape}


async def _read_request(exchange: Exchange, max_bytes: int) -> InferRequest:
    body = await exchange.read_body()
    if (encoding := exchange.headers.get(b"content-encoding", b"identity")) != b"identity":
        body = await asyncio.to_thread(oip_wire.inflate, body, encoding, max_bytes)
        exchange.share.check_size(len(body))
        exchange.share.add_bytes(len(body))
    length = exchange.headers.get(HEADER_LENGTH.lower().encode())
    return await asyncio.to_thread(oip_wire.parse_request, body, length)


def _check_tensors(model: CatalogModel, asked: InferRequest) -> None:
    def refuse(problem: str) -> Refusal:
        return Refusal("invalid_tensor", f"{model.name} {problem}.")

    forms = _input_forms(model)
    form = next((f for f in forms if {each.name for each in f} == asked.inputs.keys()), None)
    if form is None:
        names = " or ".join(str([each.name for each in f]) for f in forms)
        raise refuse(f"takes the inputs {names}, not {quoted(list(asked.inputs))}")
    for each in form:
        given = asked.inputs[each.name]
        if given.dtype.name != each.dtype:
            raise refuse(
                f"takes {each.name} as {DATATYPES[each.dtype]}, not {DATATYPES[given.dtype.name]}"
            )
        # A classifier's rows are run one by one, so there may be any number of them.
        shape = (min(len(given), 1), *given.shape[1:]) if given.ndim else ()
        is_rows = model.task == "classify" and each is not _IMAGES
        if not each.allows(shape if is_rows else given.shape) or (is_rows and not given.size):
            raise refuse(
                f"takes {str(each).replace(BYTES, 'bytes')}, not the shape {list(given.shape)}"
            )
    names = str(known := [each.name for each in _outputs(model)])
    if unknown := asked.outputs.keys() - known:
        raise refuse(f"gives the outputs {names}, not {quoted(min(unknown))}")


async def _run(service: Service, exchange: Exchange, asked: InferRequest) -> Tensors:
    model = exchange.model
    if model.task == "tensors":
        with exchange.running(1):
            return (await infer(service, asked.inputs, model)).outputs
    ((name, rows),) = asked.inputs.items()
    check_count(len(rows), service.settings.max_images)
    if name == _IMAGES.name:
        require_images(Upload(list(rows)))
    with exchange.running(len(rows)):
        if model.task == "detect":
            # Triton's clients may add these, which are for its own scheduler.
            fields = [
                each for each in asked.parameters.items() if each[0] not in ("priority", "timeout")
            ]
            wish = model.pack(DetectOptions(**dict(model.choose(Asked, exchange.query, fields))))
            return _as_tensors(await detect_all(service, list(rows), model, wish), model)
        if name == _IMAGES.name:
            pairs = await for_each_image(
                list(rows), lambda row: infer_from_image(service, row, model)
            )
            inferred = [each for _, each in pairs]
        else:
            inferred = await all_or_none([infer(service, {name: row[None]}, model) for row in rows])
    return {
        key: np.concatenate([each.outputs[key] for each in inferred]) for key in inferred[0].outputs
    }


def _as_tensors(images: list[Found], model: CatalogModel) -> Tensors:
    """Padded to the image with the most detections."""
    counts = np.array([len(image.rows) for image in images], np.int32)
    table = np.zeros((len(images), counts.max(), 6), np.float32)
    table[..., 5] = -1
    for padded, image in zip(table, images, strict=True):
        padded[: len(image.rows)] = image.rows
    classes = table[..., 5].astype(np.int32)
    labels = np.array([*model.spec.class_names, ""], object)[classes]
    tensors = counts, table[..., :4], table[..., 4], classes, labels
    return {info.name: values for info, values in zip(_DETECTIONS, tensors, strict=True)}
