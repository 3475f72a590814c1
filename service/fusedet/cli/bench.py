"""fusedet bench"""

import json
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from fusedet.cli import options
from fusedet.cli.detector_options import api_key_option, model_option, refuse_loading_options

if TYPE_CHECKING:
    from fusedet.diagnostics.bench.measure import Level

_MAX_CONNECTIONS = 4096
_DEFAULT_LEVELS = {"tensorrt": [1, 8, 32, 128, 256], "cpu": [1, 2, 8]}
_ROW = "{:>11}  {:>15}  {:>9}  {:>9}  {:>13}  {:>14}  {:>7}"


def _parse_levels(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> list[int] | None:
    if text is None:
        return None
    words = [word.strip() for word in text.split(",")]
    if not all(re.fullmatch("[0-9]{1,4}", w) and 0 < int(w) <= _MAX_CONNECTIONS for w in words):
        raise click.BadParameter(f"give numbers from 1 to {_MAX_CONNECTIONS}, as in 1,8,64.")
    return list(map(int, words))


@click.command()
@click.argument("paths", metavar="FILE|FOLDER...", nargs=-1, required=True)
@model_option
@click.option("--url", help="A running server. Without it, one is started on this machine.")
@api_key_option
@click.option(
    "--concurrency",
    metavar="N,N...",
    callback=_parse_levels,
    help="Requests in flight, at each level.  [default: 1,8,32,128,256, or 1,2,8 for the CPU]",
)
@click.option(
    "--seconds", type=options.Amount(), default=5, show_default=True, help="For each level."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.all_of(options.LOADING_OPTIONS)
def bench(
    paths: tuple[str, ...],
    model: str | None,
    url: str | None,
    api_key: str | None,
    concurrency: list[int] | None,
    seconds: float,
    as_json: bool,
    **local: Any,
) -> None:
    """Measure a model over HTTP, on your own images.

    The server that it starts reads the same FUSEDET_* variables as `fusedet serve`.
    """
    from fusedet.diagnostics.bench.measure import choose_files, measure
    from fusedet.diagnostics.bench.target import Target, own_server

    if url:
        refuse_loading_options(local)
    files, levels = choose_files(paths), []
    flags = [f"--plugin-library={path}" for path in local.pop("plugin_libraries")]
    flags += options.as_input_flags(local.pop("imgsz"), local.pop("labels"))
    flags += options.as_flags(options.pop_graph_options(local))
    # The server reads the variables itself.
    flags += [f"{flag}={local[flag[2:].replace('-', '_')]}" for flag in options.given_flags(local)]
    flags.append(f"--model={model or 'yolo11n'}")
    with Target(url, model=model, api_key=api_key) if url else own_server(flags) as target:
        server, served = target.describe()
        report = {
            "model": served["name"],
            "recipe": served["recipe"],
            "precision": served["precision"],
            "backend": server["backend"],
            "runtime_version": server["runtimeVersion"],
            "device": server["device"],
            "decoder": server["jpegDecoder"],
            "images": len(files),
            "seconds": seconds,
        }
        if not as_json:
            _print_head(report)
        for each in concurrency or _DEFAULT_LEVELS[server["backend"]]:
            levels.append(measure(target, target.endpoint(served), files, each, seconds))
            if not as_json:
                _print_level(levels[-1])
    if as_json:
        click.echo(json.dumps(report | {"levels": list(map(asdict, levels))}))


def _print_head(report: dict[str, Any]) -> None:
    from fusedet.offline.failures import printable

    runtime = "TensorRT" if report["backend"] == "tensorrt" else "ONNX Runtime"
    lines = (
        "{model}: {recipe} recipe, {precision}, with {runtime} {runtime_version} on {device}",
        "JPEG decoder: {decoder}. {images:,} images in turn, for {seconds:g} s at each level.",
    )
    for line in lines:
        click.echo(printable(line.format(runtime=runtime, **report)))
    titles = "Images a second", "Median ms", "p99 ms", "GPU memory MB", "Decoded on GPU", "Failed"
    click.echo(_ROW.format("Concurrency", *titles))


def _print_level(level: "Level") -> None:
    cells = (
        (level.concurrency, ","),
        (level.images_per_second, ",.1f"),
        (level.median_ms, ",.2f"),
        (level.p99_ms, ",.2f"),
        (level.gpu_memory_mb, ","),
        (level.decoded_on_gpu, ".0%"),
        (level.refused + level.lost, ","),
    )
    click.echo(
        _ROW.format(*("-" if value is None else format(value, spec) for value, spec in cells))
    )
