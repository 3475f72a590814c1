"""What the Open Inference Protocol says about the server and its models, as JSON's values.

The names are those of its protobuf messages, so gRPC's replies are made from the same values.
"""

from typing import Any

from fusedet.core.version import __version__
from fusedet.pipeline.registry import LoadedModel
from fusedet.server.http.inference import Inference
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.metrics.shared import Series
from fusedet.server.protocols.oip_inference import IMAGES, check_version, forms_of
from fusedet.server.protocols.oip_wire import DATATYPES
from fusedet.server.settings import ServerSettings
from fusedet.spec.tensor_io import TensorInfo
from fusedet.tasks.base import Task

_Json = dict[str, Any]
_EXTENSIONS = "binary_tensor_data", "classification", "model_configuration", "model_repository"
_STAGES = {
    "queue": "queue",
    "compute_input": "preprocess",
    "compute_infer": "inference",
    "compute_output": "postprocess",
}


class Descriptions:
    def __init__(self, inference: Inference, settings: ServerSettings, metrics: Metrics) -> None:
        self._inference, self._max_images, self._metrics = inference, settings.max_images, metrics

    @staticmethod
    def server() -> _Json:
        return {
            "name": "fusedet",
            "version": __version__,
            "extensions": [*_EXTENSIONS, "statistics"],
        }

    def find(self, name: str, version: str) -> LoadedModel[Task]:
        check_version(version)
        return self._inference.models.find(name)

    def metadata(self, name: str, version: str) -> _Json:
        """It leaves out a detector's float image, since clients may send all that it lists."""
        task = (model := self.find(name, version)).task
        return {
            "name": name,
            "versions": ["1"],
            "platform": _platform(model),
            "inputs": list(map(_metadata, [*task.input_tensors, *[IMAGES] * task.takes_images])),
            "outputs": list(map(_metadata, task.output_tensors)),
        }

    def config(self, name: str, version: str) -> _Json:
        """It lists one form, since Ultralytics sends each input and asks for each output."""
        form = forms_of((model := self.find(name, version)).task)[0]
        # With a max_batch_size, Triton leaves the batch's axis out of `dims`.
        inputs, outputs = (
            [_config(each, form.has_rows) for each in tensors] for tensors in form[:2]
        )
        parameters = {"source_sha256": model.spec.source_sha256}
        task = self._inference.models.find_for_images(name).task
        if metadata := task.export_metadata(form.outputs):
            parameters["metadata"] = ascii(metadata)  # a Python literal, which clients evaluate
        return {
            "name": name,
            "platform": _platform(model),
            "max_batch_size": self._max_images * form.has_rows,
            "input": inputs,
            "output": outputs,
            "parameters": {key: {"string_value": text} for key, text in parameters.items()},
        }

    def statistics(self, name: str, version: str) -> _Json:
        """With no name, of every model."""
        models = [self.find(name, version)] if name else self._inference.models.info.models
        return {"model_stats": list(map(self._statistics, dict.fromkeys(m.name for m in models)))}

    def _statistics(self, name: str) -> _Json:
        own, shared = self._metrics.models[name], self._metrics.shared

        def durations(series: Series) -> _Json:
            return {"count": shared.count(series), "ns": max(round(shared.total(series) * 1e9), 0)}

        failed = sum(shared.total(each) for status, each in own.requests.items() if status != 200)
        return {
            "name": name,
            "version": "1",
            "last_inference": round(shared.highest(own.last_answer) * 1000),
            "inference_count": shared.count(own.stages["inference"]),
            "execution_count": shared.count(own.batch_size),
            "inference_stats": {
                "success": durations(own.latency),
                "fail": {"count": round(failed), "ns": 0},
                **{key: durations(own.stages[stage]) for key, stage in _STAGES.items()},
                **{key: {"count": 0, "ns": 0} for key in ("cache_hit", "cache_miss")},
            },
            "batch_stats": [],
        }


def _platform(model: LoadedModel[Task]) -> str:
    return "tensorrt_plan" if model.info.backend == "tensorrt" else "onnxruntime_onnx"


def _metadata(tensor: TensorInfo) -> _Json:
    return {"name": tensor.name, "datatype": DATATYPES[tensor.dtype], "shape": [*tensor.shape]}


def _config(tensor: TensorInfo, has_rows: bool) -> _Json:
    kind = DATATYPES[tensor.dtype].replace("BYTES", "STRING")
    return {"name": tensor.name, "data_type": f"TYPE_{kind}", "dims": [*tensor.shape[has_rows:]]}
