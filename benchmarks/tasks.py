"""python -m benchmarks.tasks --help"""

import functools
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks import servers
from benchmarks.image_sets import write_set
from benchmarks.load import Load, Wrk, answers_at_rest, is_same_image
from fusedet.core.cores import usable_cores
from fusedet.core.processes import call_in_child
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model
from fusedet.spec.options import GraphOptions

_PATH = click.Path(exists=True, path_type=Path)
_ENGINES = "benchmarks.task_engines"
# The rate over HTTP should be this many times the stock engine's alone, and Ultralytics'.
_OVER_STOCK = {"pose": 1.4, "obb": 1.4, "segment": 1.0, "transformer": 0.9}
_OVER_ULTRALYTICS = 20
_CHECK_EVERY = 50


@click.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--coco", type=_PATH, required=True, help="A folder with images/.")
@click.option("--output", type=Path, default="build/tasks", help="Plans here are reused.")
@click.option("--level", default=1, show_default=True, help="TensorRT's, for every engine.")
@click.option("--plugin-library", "libraries", type=_PATH, multiple=True)
@click.option("--seconds", default=4, show_default=True, help="For each load.")
@click.option("--stock/--no-stock", default=True, help="Build and time the stock engines.")
@click.option(
    "--ultralytics-python", help="With this Python, time Ultralytics on the .pt beside each export."
)
@click.option("--jobs", default=4, show_default=True, help="Engines to build at once.")
@click.option("--build-only", is_flag=True, help="Time nothing, so other work can share the GPU.")
def main(
    models, coco, output, level, libraries, seconds, stock, ultralytics_python, jobs, build_only
) -> None:
    """Times MODELS over HTTP: YOLO's exports with masks, keypoints or oriented boxes, and DETRs."""
    pictures, results = write_set("coco", coco / "images", output), {}
    opened = [open_model(each).overridden(GraphOptions(task="detect")) for each in models]
    query = PlanQuery(optimization_level=level)
    with ThreadPoolExecutor(jobs) as threads:
        start = functools.partial(threads.submit, call_in_child, "builds")
        plans = [start(f"{_ENGINES}:build", each, query, libraries) for each in opened]
        stocks = [
            stock and start(f"{_ENGINES}:keep_stock", each, query.as_options(), output)
            for each in opened
        ]
    for given, model, building, stock_plan in zip(models, opened, plans, stocks, strict=True):
        (plan, own), stock_plan = building.result(), stock_plan and stock_plan.result()
        click.echo(f"{model.name}: {json.dumps(own)}")
        if build_only:
            continue
        results[model.name], task = own, own["task"]
        own["engine"] = call_in_child("times", f"{_ENGINES}:time_engine", plan, libraries, pictures)
        if stock_plan:
            arguments = stock_plan, plan, pictures
            own["stock"] = call_in_child("times", f"{_ENGINES}:time_stock", *arguments)
        loading = ["--model", given, "--task", task, "--backend", "tensorrt", "--no-build"]
        loading += [word for path in libraries for word in ("--plugin-library", path)]
        with servers.fusedet(*loading, "--optimization-level", level) as server:
            own["fusedet"] = measure(server.url, pictures, 256, seconds)
        if ultralytics_python and (weights := model.source.with_suffix(".pt")).exists():
            arguments = "ultralytics_shapes", weights, max(usable_cores() - 2, 1)
            with servers.baseline(*arguments, ultralytics_python) as server:
                own["ultralytics"] = measure(server.url, pictures, 96, seconds)
        (output / "results.json").write_text(json.dumps(results, indent=1))
        click.echo(f"{model.name}: {_summary(own)}")
    loads = [each["fusedet"] for each in results.values()]
    sys.exit(any(each["wrong"] or each["refused"] or each["lost"] for each in loads))


def measure(url: str, pictures: Path, connections: int, seconds: int) -> dict:
    expected = answers_at_rest(url, pictures)

    def is_right(index: int, reply: dict) -> bool:
        pair = reply["images"][0], expected[index]
        return is_same_image(*map(_with_enclosing_boxes, pair))

    def run() -> Load:
        return Wrk(url, pictures, connections, seconds, 0, _CHECK_EVERY).result(is_right)

    # After warming up, the server still works on the requests that wrk left unanswered.
    time.sleep(run().p99_ms / 1000)
    load = run()
    found = [each for image in expected for each in image["results"]]
    points = sum(len(each["segments"]["x"]) for each in found if "segments" in each)
    sizes = {"objects": len(found) / len(expected), "outline_points": points / max(len(found), 1)}
    return {"rate": load.rate, **vars(load), **sizes}


def _with_enclosing_boxes(image: dict) -> dict:
    """Each box becomes the upright one around its shape, so that a wrong shape shows."""

    def enclosing(result: dict) -> list[float]:
        corners = list(result["box"].values())
        shape = result.get("segments") or result.get("keypoints") or {}
        xs, ys = shape.get("x") or corners[::2], shape.get("y") or corners[1::2]
        return [min(xs), min(ys), max(xs) + 1, max(ys) + 1]

    return image | {"results": [each | {"box": enclosing(each)} for each in image["results"]]}


def _summary(own: dict) -> str:
    load = own["fusedet"]
    parts = [f"{load['rate']:,.0f} a second", f"{load['wrong']} of {load['checked']} replies wrong"]
    parts.append(f"{load['objects']:.1f} objects an image")
    if points := load["outline_points"]:
        parts.append(f"{points:.0f} points an outline")
    parts.append(f"the engine alone {own['engine']['rate']:,.0f}")
    over_stock = _OVER_STOCK.get("transformer" if own["is_transformer"] else own["task"], "none")
    for name, target in ("stock", over_stock), ("ultralytics", _OVER_ULTRALYTICS):
        if name in own:
            rate = own[name]["rate"]
            parts.append(f"{load['rate'] / rate:.2f} times {name}'s {rate:,.0f} (target {target})")
    return ", ".join(parts)


if __name__ == "__main__":
    main()
