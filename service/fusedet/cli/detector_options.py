"""The options that `detect` and `eval` share: what detects, and with which parameters."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from fusedet.cli import options
from fusedet.spec.model import MAX_DETECTIONS

if TYPE_CHECKING:
    from fusedet.sdk.base import BaseDetector

_FRACTION = click.FloatRange(0, 1)
_PARAMETERS = ("conf", "iou", "max_det", "classes", "agnostic_nms", "tile")
_IN_PROCESS = ("backend", "recipe", "precision", "plugin_libraries", "imgsz", "labels")
_OPTIONS = (
    click.option(
        "--model",
        metavar="FILE|FOLDER|NAME",
        help="With --url, a served model's name.  [default: yolo11n, or the server's first]",
    ),
    click.option("--url", help="A running server. Without it, the model runs in this process."),
    options.setting("--api-key", help="For --url."),
    options.setting("--backend", type=options.BACKENDS, default="auto"),
    options.setting("--recipe", type=options.RECIPES),
    options.setting("--precision", type=options.PRECISIONS),
    options.plugin_library,
    options.image_size,
    options.labels,
    click.option("--conf", type=_FRACTION, help="Keep boxes that score above this."),
    click.option("--iou", type=_FRACTION, help="Drop a box that overlaps a better one by more."),
    click.option("--max-det", type=click.IntRange(1, MAX_DETECTIONS), help="For an image."),
    click.option("--classes", help="Names or ids to keep, with commas between."),
    click.option("--agnostic-nms", is_flag=True, default=None, help="Suppress across classes."),
    click.option(
        "--tile", is_flag=True, default=None, help="Also look in tiles, for small objects."
    ),
)


def refuse_local_options(names: Iterable[str]) -> None:
    source_of = click.get_current_context().get_parameter_source
    if any(source_of(name) is ParameterSource.COMMANDLINE for name in names):
        raise click.UsageError(
            "With --url, the server chooses the backend, recipe, precision, plugins, size and "
            "labels. Leave those options out."
        )


def detecting_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command `open_detecting`, to call, and the request's `parameters`."""

    @functools.wraps(command)
    def gathered(model: str | None, url: str | None, api_key: str | None, **others: Any) -> Any:
        parameters = {name: others.pop(name) for name in _PARAMETERS}
        loading = {name: others.pop(name) for name in _IN_PROCESS}
        if url:
            refuse_local_options(loading)

        def open_detecting() -> "BaseDetector":
            import fusedet

            if url:
                return fusedet.Client(url, model=model, api_key=api_key, timeout=300)
            return fusedet.Detector(model or "yolo11n", **loading)

        return command(open_detecting=open_detecting, parameters=parameters, **others)

    return options.with_options(gathered, _OPTIONS)
