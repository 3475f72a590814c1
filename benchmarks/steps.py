"""Builds the stock engine, and one of ours for each optimisation in turn."""

from pathlib import Path

from benchmarks import engines
from benchmarks.stock import build_stock
from fusedet.building.plan import build_plan
from fusedet.contract import BuildOptions, Layout
from fusedet.graph.exporting import export_model
from fusedet.graph.for_tensorrt import for_tensorrt
from fusedet.graph.loading import load_model
from fusedet.graph.network import import_network
from fusedet.graph.recipes import RECIPES
from fusedet.repository.files import write_atomically
from fusedet.repository.plans import whole_plan
from fusedet.runtime.gpu.cuda import current_gpu
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt

PASSES = {
    "native": RECIPES["native"],
    "standard": RECIPES["standard"],
    "head": RECIPES["tuned"][:2],
    "stem": RECIPES["tuned"][:3],
    "attention": RECIPES["tuned"][:5],
}


def build_step(step: str, source: Path, level: int, libraries: list[Path], folder: Path) -> None:
    """Keeps the plan in `folder`, where a later run finds it."""
    if (folder / f"{step}.plan").exists():
        return
    current_gpu()
    options, api = BuildOptions(optimization_level=level), installed_tensorrt()
    load_plugin_libraries(api, libraries)
    network = import_network(load_model(source))
    if step == "stock":
        plan = build_stock(source, options)
    else:
        for rewrite in PASSES[step]:
            rewrite(network)
        typed = for_tensorrt(export_model(network.graph), "fp16")
        plan = build_plan(api, typed, network.layout.inputs(), options, lambda _: None)
    write_atomically(folder / f"{step}.json", network.layout.model_dump_json().encode())
    write_atomically(folder / f"{step}.plan", plan)


def time_steps(
    steps: list[str], tuned: Path, libraries: list[Path], folder: Path, photos: Path
) -> dict:
    gpu, api = current_gpu(), installed_tensorrt()
    load_plugin_libraries(api, libraries)
    ours, batch = whole_plan(tuned), max(engines.BATCHES)
    timings = {
        "stock": engines.time_stock(folder / "stock.plan", ours.manifest.model.layout, photos)
    }
    for step in steps:
        layout = Layout.model_validate_json((folder / f"{step}.json").read_bytes())
        timings[step] = engines.time_ours(
            Engine(api, (folder / f"{step}.plan").read_bytes(), layout, batch), photos
        )
    timings["tuned"] = engines.time_ours(
        Engine(api, ours.read(), ours.manifest.model.layout, batch), photos
    )
    best = {
        step: {**vars(max(each)), "alone_ms": 1000 / each[0].rate} for step, each in timings.items()
    }
    return {"gpu": gpu.name, "tensorrt": api.version, "engines": best}
