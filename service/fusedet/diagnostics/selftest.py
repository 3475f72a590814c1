"""The checks of `fusedet selftest`. Each returns what it found, or raises."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from fusedet.builder.engines import build_engine, check_plan
from fusedet.builder.fallback import find_or_build
from fusedet.builder.gpu_builder import GpuBuilder
from fusedet.builder.verify import draw_image
from fusedet.core.errors import GpuError
from fusedet.graph.optimize import optimize
from fusedet.graph.sample import save_sample, save_tensor_sample
from fusedet.ops.elementwise import RECIPROCAL, SIGMOID_MUL
from fusedet.repository.files import sha256_of
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import Model
from fusedet.runtime.gpu.cuda import DeviceMemory, Stream, current_gpu
from fusedet.runtime.gpu.preprocessing import Preprocessor, best_decoder
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.runtime.local import pack_batch
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.options import BuildOptions, GraphOptions, Recipe
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.detect import prepare_image
from fusedet.vision.decoding import decode_plain_jpeg
from fusedet.vision.jpeg import read_plain_jpeg

_DEFAULTS = GraphOptions()
_MAX_MEAN_DIFFERENCE = 2.0  # on a scale of 0 to 255


def checks(
    models: Sequence[Model], libraries: Sequence[Path]
) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yields the named checks. Raises if the GPU, TensorRT or a plugin library is unusable."""
    gpu = current_gpu()
    yield "GPU", lambda: f"{gpu.name} ({gpu.architecture}), driver for CUDA {gpu.driver_version}"
    api = installed_tensorrt()
    yield "TensorRT", lambda: api.version
    builder = GpuBuilder(libraries)
    problem, plugins = builder.library_problem, builder.plugins
    yield (
        "Plugins",
        lambda: f"none, so engines are slower. {problem}" if problem else ", ".join(plugins),
    )
    yield "JPEG decoder", _check_decoder
    recipes: list[Recipe] = (
        ["native", "standard", "tuned"] if SIGMOID_MUL.name in plugins else ["native"]
    )
    for recipe in recipes:
        yield f"Sample, {recipe}", partial(_check_sample, save_sample, recipe, _DEFAULTS, libraries)
    using = GraphOptions(use_plugins=("Reciprocal",) if RECIPROCAL.name in plugins else ())
    yield "Sample, tensors", partial(_check_sample, save_tensor_sample, "native", using, libraries)
    for model in models:
        yield model.name, partial(_check_model, model, builder)


def _check_decoder() -> str:
    decoder, problem = best_decoder()
    stream = Stream()
    preprocessor = Preprocessor(stream, max_batch=2, decoder=decoder)
    file = cv2.imencode(".jpg", draw_image(0, 480, 640))[1].tobytes()
    jpeg, layout = (
        read_plain_jpeg(file),
        DetectorIO(height=320, width=320, classes=1, candidates=1, pixels="packed"),
    )
    assert jpeg
    images = np.zeros((2, layout.height, layout.width, 4), np.uint8)
    memory = DeviceMemory(images.nbytes)
    inputs = [prepare_image(layout, jpeg), prepare_image(layout, decode_plain_jpeg(file, 1))]
    jobs, _memory = pack_batch(inputs, pack_params(NmsParams(), None, 1), 1)
    preprocessor.enqueue(jobs, layout, memory.address)
    stream.download(images.ctypes.data, memory.address, images.nbytes)
    stream.synchronize()
    difference = cv2.absdiff(*images)[..., :3].mean()
    if preprocessor.undecoded(2) or difference > _MAX_MEAN_DIFFERENCE:
        raise GpuError(
            f"The GPU's pixels differ from libjpeg's by {difference:.0f} levels. Use --decoder cpu."
        )
    found = f"{difference:.2f} levels from libjpeg on average"
    if problem:
        return f"fusedet's CUDA kernels, {found}. {problem}"
    return f"nvJPEG's hardware, {found}"


def _check_sample(
    save: Callable[[Path], Path],
    recipe: Recipe,
    graph_options: GraphOptions,
    libraries: Sequence[Path],
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder))
        model = Model("the sample", path, sha256_of(path), path.parent, graph_options=graph_options)
        options = BuildOptions(recipe=recipe, max_batch=3, optimization_level=0)
        manifest = build_engine(model, options, libraries).manifest
    layers = [*manifest.model.plugins, *["NonMaxSuppression"] * manifest.model.layout.shares_iou]
    return _describe_agreement(manifest.agreement_with_cpu, ", ".join(layers) or "no plugin")


def _describe_agreement(fraction: float, detail: object) -> str:
    return f"{fraction:.0%} of results agree with the CPU ({detail})"


def _check_model(model: Model, builder: GpuBuilder) -> str:
    """Checks the plan that `serve` would use against the CPU."""
    plan, fallbacks = find_or_build(model, PlanQuery(), builder, may_build=True)
    for each in fallbacks:
        if each.cause != "no_plugin_library":
            raise GpuError(f"Its {each.recipe} {each.precision} engine fails. {each.reason}")
    plain = optimize(model.source, "native", model.image_size, options=model.graph_options)
    agreement = check_plan(plan.content, plan.manifest.model, plan.manifest.options, plain)
    return _describe_agreement(agreement, plan.folder)
