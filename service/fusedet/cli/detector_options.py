"""The options that `detect`, `eval` and `bench` share: which model answers, and how."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import click

from fusedet.cli import options
from fusedet.tasks.detect import DetectParams

if TYPE_CHECKING:
    from fusedet.sdk.base import BaseDetector

model_option = click.option(
    "--model",
    metavar="FILE|FOLDER|NAME",
    help="With --url, a served model's name.  [default: yolo11n, or the server's first]",
)
api_key_option = options.setting("--api-key", help="For --url.")
_OPTIONS = [
    model_option,
    click.option("--url", help="A running server. Without it, the model runs in this process."),
    api_key_option,
    *options.LOADING_OPTIONS,
    *options.options_for(DetectParams, as_settings=False),
]


def refuse_loading_options(names: Collection[str]) -> None:
    if flags := options.given_flags(names):
        raise click.UsageError(
            f"With --url, the server chooses how the model is loaded. Leave out {', '.join(flags)}."
        )


def detector_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and passes them to the command as `open_detector` and `parameters`."""
    declared = inspect.signature(command).parameters

    @functools.wraps(command)
    def wrapper(model: str | None, url: str | None, api_key: str | None, **others: Any) -> Any:
        parameters = {name: others.pop(name) for name in DetectParams.model_fields}
        loading = {name: others.pop(name) for name in others.keys() - declared.keys()}
        if url:
            refuse_loading_options(loading)

        def open_detector() -> "BaseDetector":
            if url:
                from fusedet.sdk.client import Client

                return Client(url, model=model, api_key=api_key, timeout=300)
            from fusedet.sdk.detector import Detector

            return Detector(model or "yolo11n", **loading)

        return command(open_detector=open_detector, parameters=parameters, **others)

    return options.all_of(_OPTIONS)(wrapper)
