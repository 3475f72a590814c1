"""Options that several commands share."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from fusedet.contract import Precision, Recipe

Command = TypeVar("Command", bound=Callable[..., Any])
RECIPES, PRECISIONS = click.Choice(get_args(Recipe)), click.Choice(get_args(Precision))
BATCHES, LEVELS = click.IntRange(1, 256), click.IntRange(0, 5)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def setting(flags: str, *names: str, **details: Any) -> Callable[[Command], Command]:
    """An option that is also a FUSEDET_* variable."""
    variable = f"FUSEDET_{flags.split('/')[0][2:].replace('-', '_').upper()}"
    return click.option(
        flags, *names, envvar=variable, show_envvar=True, show_default=True, **details
    )


class Amount(click.FloatRange):
    name = "number"

    def __init__(self, zero_allowed: bool = False) -> None:
        super().__init__(0, min_open=not zero_allowed)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class Port(click.IntRange):
    def __init__(self) -> None:
        super().__init__(0, 65535)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).startswith("tcp://"):
            self.fail(
                "Kubernetes has set FUSEDET_PORT, for a Service named fusedet. "
                "Set it yourself, or give the pod `enableServiceLinks: false`."
            )
        return super().convert(value, param, ctx)


class CommaList(click.types.StringParamType):
    """In a variable, commas part the values, since paths may have spaces."""

    envvar_list_splitter = ","


def _parse_size(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([1-9]\d{0,3})(?:\s*[,x]\s*([1-9]\d{0,3}))?", text.strip())):
        raise click.BadParameter("give HEIGHT,WIDTH in pixels, as in 384,640.")
    return int(found[1]), int(found[2] or found[1])


image_size = click.option(
    "--imgsz",
    metavar="H,W",
    callback=_parse_size,
    help="The input's size.  [default: the export's]",
)
labels = click.option(
    "--labels", type=EXISTING_FILE, help="Class names, one on each line.  [default: the export's]"
)
plugin_library = setting(
    "--plugin-library",
    "plugin_libraries",
    type=EXISTING_FILE,
    multiple=True,
    help="A compiled plugin library to load. Repeatable.",
)
