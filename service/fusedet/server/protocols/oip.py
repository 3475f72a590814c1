"""The Open Inference Protocol (KServe v2) over REST. It has its own OpenAPI document."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from starlette.responses import Response

from fusedet.core.errors import Refusal, quoted
from fusedet.core.version import __version__
from fusedet.pipeline.registry import LoadedModel
from fusedet.server.http.bodies import Upload, check_count, require_images
from fusedet.server.http.context import RequestContext, query_fields
from fusedet.server.http.endpoint import Endpoint, JsonResponse, WireProtocol, error_response
from fusedet.server.http.health import Health
from fusedet.server.http.inference import Inference
from fusedet.server.protocols import oip_wire
from fusedet.server.protocols.oip_wire import BYTES, DATATYPES, HEADER_LENGTH, InferRequest
from fusedet.server.settings import ServerSettings
from fusedet.server.status_codes import STATUSES
from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors, join_rows
from fusedet.tasks.base import Task

_IMAGES = TensorInfo(name="encoded_images", dtype=BYTES, shape=(FREE,))
_TRITON_PARAMETERS = ("priority", "timeout")  # Its clients may add these, for its own scheduler.


class OpenInference(WireProtocol):
    error_prefix = "/v2"

    def __init__(self, inference: Inference, settings: ServerSettings, health: Health) -> None:
        self._inference, self._settings, self._health = inference, settings, health

    def endpoints(self) -> Iterator[Endpoint]:
        yield Endpoint("GET", "/v2", self._server_metadata)
        yield Endpoint("GET", "/v2/health/live", self._live, needs_key_header=False)
        yield Endpoint("GET", "/v2/health/ready", self._ready, needs_key_header=False)
        for model in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
            yield Endpoint("GET", model, self._model_metadata)
            yield Endpoint("GET", f"{model}/ready", self._ready)
            yield Endpoint("POST", f"{model}/infer", self._infer)

    @staticmethod
    def error_response(refusal: Refusal) -> Response:
        return error_response({"error": str(refusal)}, STATUSES[refusal.code])

    async def _server_metadata(self, _request: RequestContext) -> Response:
        extensions = ["binary_tensor_data", "model_repository"]
        return JsonResponse({"name": "fusedet", "version": __version__, "extensions": extensions})

    async def _live(self, _request: RequestContext) -> Response:
        return JsonResponse({"live": True})

    async def _ready(self, request: RequestContext) -> Response:
        if not self._health.ready:
            return self.error_response(self._health.why_not_ready())
        named = {"name": self._find(request).name} if request.path_params else {}
        return JsonResponse({**named, "ready": True})

    async def _model_metadata(self, request: RequestContext) -> Response:
        model = self._find(request)
        on_gpu = model.info.backend == "tensorrt"
        metadata = {
            "name": model.name,
            "versions": ["1"],
            "platform": "tensorrt_plan" if on_gpu else "onnxruntime_onnx",
            "inputs": [_metadata(each) for form in _input_forms(model.task) for each in form],
            "outputs": list(map(_metadata, model.task.output_tensors)),
        }
        return JsonResponse(metadata)

    async def _infer(self, request: RequestContext) -> Response:
        model: LoadedModel[Task] = self._inference.admit(request, request.path_params["name"])
        _check_version(request)
        models = self._inference.models  # as they were when the request began
        parsed = await self._read(request)
        if parsed.inputs.keys() == {_IMAGES.name}:
            model = models.find_for_images(model.name)
        run = self._run_images if _check_tensors(model, parsed) == [_IMAGES] else self._run_tensors
        outputs = await run(request, model, parsed)
        body, length = await asyncio.to_thread(oip_wire.format_reply, model.name, parsed, outputs)
        if length is None:
            return Response(body, media_type="application/json")
        return Response(body, 200, {HEADER_LENGTH: str(length)}, "application/octet-stream")

    def _find(self, request: RequestContext) -> LoadedModel[Task]:
        _check_version(request)
        return self._inference.models.find(request.path_params["name"])

    async def _read(self, request: RequestContext) -> InferRequest:
        body = await request.read_body()
        if (encoding := request.headers.get(b"content-encoding", b"identity")) != b"identity":
            limit = self._settings.max_body_bytes
            request.hold(body := await asyncio.to_thread(oip_wire.inflate, body, encoding, limit))
        length = request.headers.get(HEADER_LENGTH.lower().encode())
        return await asyncio.to_thread(oip_wire.parse_request, body, length)

    async def _run_images(
        self, request: RequestContext, model: LoadedModel[Any], parsed: InferRequest
    ) -> Tensors:
        images, params = list(parsed.inputs[_IMAGES.name]), model.default_params
        check_count(len(images), self._settings.max_images)
        require_images(Upload(images))
        if model.task.params_apply_to_tensors:
            fields = [
                each for each in parsed.parameters.items() if each[0] not in _TRITON_PARAMETERS
            ]
            params = model.resolve(query_fields(request.query), fields)
        with request.running(len(images)):
            found = await self._inference.predict(model, images, params._replace(rounded=False))
        return model.task.to_tensors([each.result for each in found])

    async def _run_tensors(
        self, request: RequestContext, model: LoadedModel[Any], parsed: InferRequest
    ) -> Tensors:
        jobs: list[Tensors] = [parsed.inputs]
        if model.task.splits_rows:
            count, *others = set(map(len, parsed.inputs.values()))
            if others:
                raise Refusal("invalid_tensor", "Give every input the same number of rows.")
            check_count(count, self._settings.max_images)
            jobs = [{n: v[at : at + 1] for n, v in parsed.inputs.items()} for at in range(count)]
        with request.running(len(jobs)):
            return join_rows(await self._inference.infer(model, jobs))


def _check_version(request: RequestContext) -> None:
    if (version := request.path_params.get("version", "1")) != "1":
        raise Refusal("unknown_model", f"There is no version {quoted(version)}. Use 1, or none.")


def _input_forms(task: Task) -> list[Sequence[TensorInfo]]:
    """The sets of inputs that a request may have: the model's own tensors, or image files."""
    return [form for form in (task.input_tensors, [_IMAGES] * task.takes_images) if form]


def _metadata(tensor: TensorInfo) -> dict[str, Any]:
    return {"name": tensor.name, "datatype": DATATYPES[tensor.dtype], "shape": tensor.shape}


def _check_tensors(model: LoadedModel[Task], parsed: InferRequest) -> Sequence[TensorInfo]:
    """Returns the set of inputs that the request has."""

    def refuse(problem: str) -> Refusal:
        return Refusal("invalid_tensor", f"{model.name} {problem}.")

    forms = _input_forms(model.task)
    form = next((f for f in forms if {each.name for each in f} == parsed.inputs.keys()), None)
    if form is None:
        names = " or ".join(str([each.name for each in f]) for f in forms)
        raise refuse(f"takes the inputs {names}, not {quoted(list(parsed.inputs))}")
    for each in form:
        given = parsed.inputs[each.name]
        if given.dtype.name != each.dtype:
            raise refuse(
                f"takes {each.name} as {DATATYPES[each.dtype]}, not {DATATYPES[given.dtype.name]}"
            )
        # Where rows are run one by one, there may be any number of them.
        shape = (min(len(given), 1), *given.shape[1:]) if given.ndim else ()
        is_rows = model.task.splits_rows and each is not _IMAGES
        if not each.allows(shape if is_rows else given.shape) or (is_rows and not given.size):
            raise refuse(
                f"takes {str(each).replace(BYTES, 'bytes')}, not the shape {list(given.shape)}"
            )
    names = str(known := [each.name for each in model.task.output_tensors])
    if unknown := parsed.outputs.keys() - known:
        raise refuse(f"gives the outputs {names}, not {quoted(min(unknown))}")
    return form
