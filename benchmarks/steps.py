"""Builds and times the engines that show what each optimisation is worth."""

from pathlib import Path

from benchmarks import engines
from benchmarks.stock import build_stock
from fusedet.builder.plan import build_plan
from fusedet.graph.exporting import export_model
from fusedet.graph.families.yolo import import_network
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.loading import load_model
from fusedet.graph.recipes import ATTENTION, CONVOLUTIONS, HEAD, NMS, RECIPES, STEM, Pass
from fusedet.repository.files import write_atomically
from fusedet.repository.plans import intact_plan
from fusedet.runtime.gpu.cuda import current_gpu, raise_max_connections
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.options import BuildOptions

_TUNED = RECIPES["tuned"]


def _without(*left_out: Pass) -> list[Pass]:
    return [
        NMS if each is HEAD and each in left_out else each
        for each in _TUNED
        if each is HEAD or each not in left_out
    ]


# None is the stock engine. "-0" is builder level 0: at 1, each of those takes ten minutes.
# No step times its kernels, as the finished engine does.
STEPS: dict[str, list[Pass] | None] = {
    "stock": None,
    "untimed": _TUNED,
    "no-head": _without(HEAD),
    "no-stem": _without(STEM),
    "no-attention": _without(ATTENTION),
    "stock-0": None,
    "native-0": RECIPES["native"],
    "standard-0": RECIPES["standard"],
    "no-convolutions-0": _without(CONVOLUTIONS),
    "tuned-0": _TUNED,
}


def build_step(step: str, source: Path, level: int, libraries: list[Path], folder: Path) -> None:
    """Keeps the plan in `folder`, where a later run finds it."""
    if (folder / f"{step}.plan").exists():
        return
    current_gpu()
    options, api = (
        BuildOptions(optimization_level=0 if step.endswith("-0") else level),
        installed_tensorrt(),
    )
    load_plugin_libraries(api, libraries)
    network = import_network(load_model(source))
    if STEPS[step] is None:
        plan = build_stock(source, options)
    else:
        for _, rewrite in STEPS[step]:
            rewrite(network)
        typed = for_tensorrt(export_model(network.graph), "fp16")
        plan = build_plan(
            api, typed, network.layout.profile(options.max_batch), options, lambda _: None
        )
    write_atomically(folder / f"{step}.json", network.layout.model_dump_json().encode())
    write_atomically(folder / f"{step}.plan", plan)


def time_steps(
    steps: list[str], tuned: Path, libraries: list[Path], folder: Path, photos: Path
) -> dict:
    raise_max_connections()
    gpu, api = current_gpu(), installed_tensorrt()
    load_plugin_libraries(api, libraries)
    ours = intact_plan(tuned)

    def time_ours(plan: bytes, layout: DetectorIO, **params: float) -> list[engines.Timing]:
        engine = Engine(api, plan, layout, max(engines.BATCHES), lanes=max(engines.STREAMS))
        return engines.time_ours(engine, photos, **params)

    timings = {}
    for step in steps:
        plan = folder / f"{step}.plan"
        if STEPS[step] is None:
            timings[step] = engines.time_stock(plan, ours.manifest.model.layout, photos)
        else:
            layout = DetectorIO.model_validate_json(plan.with_suffix(".json").read_bytes())
            timings[step] = time_ours(plan.read_bytes(), layout)
            if step == "untimed":
                timings["untimed-low-conf"] = time_ours(plan.read_bytes(), layout, conf=0.001)
    timings["tuned"] = time_ours(ours.content, ours.manifest.model.layout)
    timings["low-conf"] = time_ours(ours.content, ours.manifest.model.layout, conf=0.001)
    best = {
        step: {**vars(max(each)), "alone_ms": 1000 / each[0].rate} for step, each in timings.items()
    }
    return {"gpu": gpu.name, "tensorrt": api.version, "engines": best}
