"""The Open Inference Protocol's inference, whether it comes over REST or gRPC."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusedet.core.errors import Refusal, quoted
from fusedet.pipeline.registry import LoadedModel
from fusedet.server.http.bodies import Upload, check_count, require_images
from fusedet.server.http.context import Call, query_fields
from fusedet.server.http.inference import Inference
from fusedet.server.protocols.oip_wire import BYTES, DATATYPES, InferRequest, invalid
from fusedet.server.settings import ServerSettings
from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors, join_rows
from fusedet.tasks.base import Task
from fusedet.tasks.params import Fields

IMAGES = TensorInfo(name="encoded_images", dtype=BYTES, shape=(FREE,))
_TRITON_PARAMETERS = ("priority", "timeout")  # Its clients may add these, for its own scheduler.
_MAX_LABELS = 65_536  # in one classification output


class Form(NamedTuple):
    """One set of inputs that a model takes, and the outputs that it then gives."""

    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    has_rows: bool  # whether each row of the inputs is run on its own


def forms_of(task: Task) -> list[Form]:
    """The model's own tensors, a detector's float image, and image files, as far as it has each."""
    forms = [Form(task.input_tensors, task.output_tensors, task.splits_rows)]
    if export := task.export_form:
        forms.append(Form([export.input], [export.output], True))
    if task.takes_images:
        forms.append(Form([IMAGES], task.output_tensors, False))
    return [each for each in forms if each.inputs]


def check_version(version: str) -> None:
    if version not in ("", "1"):
        raise Refusal("unknown_model", f"There is no version {quoted(version)}. Use 1, or none.")


class OipInference:
    def __init__(self, inference: Inference, settings: ServerSettings) -> None:
        self._inference, self._max_images = inference, settings.max_images

    async def infer(
        self, call: Call, name: str, version: str, read: Callable[[], Awaitable[InferRequest]]
    ) -> tuple[InferRequest, Tensors]:
        """Calls `read` once the request is admitted. Returns only the outputs that it asks for."""
        model: LoadedModel[Task] = self._inference.admit(call, name)
        check_version(version)
        models = self._inference.models  # as they were when the request began
        request = await read()
        if request.inputs.keys() == {IMAGES.name}:
            model = models.find_for_images(name)
        form = _check_tensors(model, request)
        if form.inputs == [IMAGES]:
            outputs = await self._run_images(call, model, request)
        else:
            run = self._run_planes if model.task.export_form else self._run_tensors
            outputs = await run(call, model, request)
        for output, parameters in request.outputs.items():
            if count := parameters.get("classification"):
                arguments = output, outputs[output], count, model
                outputs = {**outputs, output: await asyncio.to_thread(_classified, *arguments)}
        return request, {each: outputs[each] for each in request.outputs or outputs}

    async def _run_images(
        self, call: Call, model: LoadedModel[Any], request: InferRequest
    ) -> Tensors:
        images, params = list(request.inputs[IMAGES.name]), model.default_params
        check_count(len(images), self._max_images)
        require_images(Upload(images))
        if model.task.params_apply_to_tensors:
            params = model.resolve(*_fields(call, request))
        with call.running(len(images)):
            found = await self._inference.predict(model, images, params._replace(rounded=False))
        return model.task.to_tensors([each.result for each in found])

    async def _run_planes(
        self, call: Call, model: LoadedModel[Any], request: InferRequest
    ) -> Tensors:
        form = model.task.export_form
        check_count(count := len(request.inputs[form.input.name]), self._max_images)
        params = model.resolve(form.default_fields, *_fields(call, request))
        with call.running(count):
            images = await asyncio.to_thread(form.to_images, request.inputs)
            found = await self._inference.predict(model, images, params._replace(rounded=False))
        return form.to_tensors([each.result for each in found])

    async def _run_tensors(
        self, call: Call, model: LoadedModel[Any], request: InferRequest
    ) -> Tensors:
        jobs: list[Tensors] = [request.inputs]
        if model.task.splits_rows:
            count, *others = set(map(len, request.inputs.values()))
            if others:
                raise Refusal("invalid_tensor", "Give every input the same number of rows.")
            check_count(count, self._max_images)
            jobs = [{n: v[at : at + 1] for n, v in request.inputs.items()} for at in range(count)]
        with call.running(len(jobs)):
            return join_rows(await self._inference.infer(model, jobs))


def _fields(call: Call, request: InferRequest) -> tuple[Fields, Fields]:
    own = [each for each in request.parameters.items() if each[0] not in _TRITON_PARAMETERS]
    return query_fields(call.query), own


def _classified(name: str, values: np.ndarray, count: Any, model: LoadedModel[Any]) -> np.ndarray:
    """Triton's classification extension: the highest values, as SCORE:INDEX:LABEL."""
    rows = values.reshape(len(values), -1) if model.task.splits_rows else values.reshape(1, -1)
    if type(count) is not int or count < 0 or values.dtype.kind not in "fiu":
        raise invalid(
            name, "cannot be classified. Ask for a number of classes, of a numeric output"
        )
    if len(rows) * min(count, rows.shape[1]) > _MAX_LABELS:
        raise invalid(name, f"would have over {_MAX_LABELS:,} classes. Ask for fewer")
    names = model.spec.class_names if model.spec.layout.classes == rows.shape[1] else ()
    best = np.argsort(-rows.astype(np.float64), axis=1, kind="stable")[:, :count]
    texts = [
        [f"{row[at]:f}:{at}:{names[at]}" if names else f"{row[at]:f}:{at}" for at in order]
        for row, order in zip(rows, best.tolist(), strict=True)
    ]
    return np.array(texts if model.task.splits_rows else texts[0], object)


def _check_tensors(model: LoadedModel[Task], request: InferRequest) -> Form:
    """Returns the form that the request has."""

    def refuse(problem: str) -> Refusal:
        return Refusal("invalid_tensor", f"{model.name} {problem}.")

    forms = forms_of(model.task)
    form = next(
        (f for f in forms if {each.name for each in f.inputs} == request.inputs.keys()), None
    )
    if form is None:
        names = " or ".join(str([each.name for each in f.inputs]) for f in forms)
        raise refuse(f"takes the inputs {names}, not {quoted(list(request.inputs))}")
    for each in form.inputs:
        given = request.inputs[each.name]
        if given.dtype.name != each.dtype:
            raise refuse(
                f"takes {each.name} as {DATATYPES[each.dtype]}, not {DATATYPES[given.dtype.name]}"
            )
        # Where rows are run one by one, there may be any number of them.
        shape = (min(len(given), 1), *given.shape[1:]) if given.ndim else ()
        if not each.allows(shape if form.has_rows else given.shape) or (
            form.has_rows and not given.size
        ):
            raise refuse(
                f"takes {str(each).replace(BYTES, 'bytes')}, not the shape {list(given.shape)}"
            )
    names = str(known := [each.name for each in form.outputs])
    if unknown := request.outputs.keys() - known:
        raise refuse(f"gives the outputs {names}, not {quoted(min(unknown))}")
    return form
