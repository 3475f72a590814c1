"""Options that several commands share."""

import functools
import math
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
from click.core import ParameterSource
from pydantic import AllowInfNan, BaseModel

from fusedet.core.errors import FusedetError
from fusedet.spec.image_size import ImageSize, Rect, parse_rect
from fusedet.spec.options import (
    MAX_BATCH,
    Architecture,
    BackendChoice,
    DecoderChoice,
    GraphOptions,
    Precision,
    Recipe,
    TaskName,
)
from fusedet.spec.params import parameter_schemas
from fusedet.spec.tensor_io import parse_sizes

Command = TypeVar("Command", bound=Callable[..., Any])
RECIPES, PRECISIONS = click.Choice(get_args(Recipe)), click.Choice(get_args(Precision))
BACKENDS = click.Choice(get_args(BackendChoice))
BATCHES, LEVELS = click.IntRange(1, MAX_BATCH), click.IntRange(0, 5)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def setting(flags: str, *names: str, **details: Any) -> Callable[[Command], Command]:
    """An option that can also be set with a FUSEDET_* environment variable."""
    variable = f"FUSEDET_{flags.split('/')[0][2:].replace('-', '_').upper()}"
    return click.option(
        flags, *names, envvar=variable, show_envvar=True, show_default=True, **details
    )


class Amount(click.FloatRange):
    """A finite number, by default above zero."""

    name = "number"

    def __init__(self, min: float = 0, max: float | None = None, min_open: bool = True) -> None:
        super().__init__(min, max, min_open)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def options_for(model: type[BaseModel], as_settings: bool) -> list[Any]:
    """Makes an option for each field that has a description, with the field's type and limits.

    With `as_settings`, each has the field's default and an environment variable. Otherwise it is
    None unless it is given.
    """
    options = []
    for name, schema in parameter_schemas(model).items():
        if "description" not in schema:
            continue
        details: dict[str, Any] = {"help": schema["description"]}
        details["default"] = schema.get("default") if as_settings else None
        low, high = schema.get("minimum", schema.get("exclusiveMinimum")), schema.get("maximum")
        match schema["type"]:
            case "boolean":
                details["is_flag"] = True
            case "string" if "enum" in schema:
                details["type"] = click.Choice(schema["enum"])
            case "integer":
                details["type"] = click.IntRange(low, high)
            case "number" if AllowInfNan() in model.model_fields[name].metadata:
                details["type"] = click.FloatRange(low, high)
            case "number":
                details["type"] = Amount(low or 0, high, min_open="exclusiveMinimum" in schema)
        flag = f"--{name.replace('_', '-')}"
        options.append((setting if as_settings else click.option)(flag, **details))
    return options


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
    """Splits an environment variable at commas and not at spaces, which paths may contain."""

    envvar_list_splitter = ","


def _parse_size(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> ImageSize | None:
    if text is None:
        return None
    if rect := parse_rect(text):
        return rect
    if not (found := re.fullmatch(r"([1-9]\d{0,3})(?:\s*[,x]\s*([1-9]\d{0,3}))?", text.strip())):
        raise click.BadParameter(
            "give HEIGHT,WIDTH in pixels, as in 384,640, or rect, or rect:960."
        )
    return int(found[1]), int(found[2] or found[1])


def _use_font(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path:
        from fusedet.vision.fonts import check_font

        check_font(path)
        os.environ["FUSEDET_FONT"] = str(path)  # for whichever process draws
    return path


font = setting(
    "--font", type=EXISTING_FILE, callback=_use_font, help="For the labels in annotated images."
)
image_size = setting(
    "--imgsz",
    metavar="H,W",
    callback=_parse_size,
    help="The input's size, or rect to follow each image's shape.  [default: the export's]",
)
labels = setting(
    "--labels",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE|imagenet",
    help="Class names, one on each line.  [default: the export's]",
)
plugin_library = setting(
    "--plugin-library",
    "plugin_libraries",
    type=EXISTING_FILE,
    multiple=True,
    help="A compiled plugin library to load. Repeatable.",
)
tensorrt_root = click.option(
    "--tensorrt-root",
    envvar="TensorRT_ROOT",
    show_envvar=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder with TensorRT's include/.  [default: the system's, or NVIDIA's package]",
)


def _parse_shapes(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    shapes = {}
    for name, _, sizes in (each.rpartition("=") for each in given):
        try:
            parse_sizes(sizes if name else "")
        except ValueError as error:
            raise click.BadParameter(f"after NAME=, {error}.") from error
        shapes[name] = sizes
    return shapes


def _graph_options(option: Callable[..., Any]) -> list[Any]:
    return [
        option(
            "--arch",
            type=click.Choice(get_args(Architecture)),
            help="The network, for a file of weights alone.",
        ),
        option(
            "--task",
            type=click.Choice(get_args(TaskName)),
            help="By default, from the model's structure.",
        ),
        option(
            "--shape",
            "shapes",
            multiple=True,
            metavar="NAME=1-8,3,32-512,32-512",
            callback=_parse_shapes,
            help="The sizes that a tensor model's input may have. Repeatable.",
        ),
        option(
            "--use-plugin",
            "use_plugins",
            multiple=True,
            metavar="OP",
            help="Run ONNX's OP, such as Reciprocal, with the plugin OP_TRT. Repeatable.",
        ),
    ]


def pop_graph_options(arguments: dict[str, Any]) -> GraphOptions:
    """Some fields have no option, since only model.toml sets them."""
    names = GraphOptions.model_fields.keys() & arguments
    return GraphOptions(**{name: arguments.pop(name) for name in names})


def graph_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives the command the fields of GraphOptions as one argument, `graph_options`."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> Any:
        chosen = pop_graph_options(arguments)
        return command(graph_options=chosen, **arguments)

    return all_of(_graph_options(setting))(wrapper)


def worker_options(option: Callable[..., Any]) -> list[Any]:
    return [
        option(
            "--workers",
            type=click.IntRange(1),
            help="Batches in progress at once: by default 4 on each GPU, up to 4 on the CPU.",
        ),
        option("--max-batch", type=BATCHES, help="By default the engine's, or 2 on the CPU."),
        option(
            "--decoder",
            type=click.Choice(get_args(DecoderChoice)),
            default="auto",
            help="For JPEGs, on a GPU. With cpu, video is decoded there too.",
        ),
    ]


# For the commands that load a model themselves unless they have --url. The graph and worker options
# ignore environment variables, which may be meant for a server of another model.
LOADING_OPTIONS = [
    setting("--backend", type=BACKENDS, default="auto"),
    setting("--recipe", type=RECIPES),
    setting("--precision", type=PRECISIONS),
    plugin_library,
    image_size,
    labels,
    *_graph_options(click.option),
    *worker_options(click.option),
]


def given_flags(names: Collection[str]) -> list[str]:
    """The flags of the named parameters that were set on the command line."""
    context = click.get_current_context()
    return [
        each.opts[0]
        for each in context.command.params
        if each.name in names
        and context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
    ]


def all_of(options: Sequence[Any]) -> Callable[[Command], Command]:
    """Combines several options into one decorator."""
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(options), command)


def as_flags(chosen: GraphOptions) -> list[str]:
    """Turns graph options back into command-line arguments."""
    pairs = [("--arch", chosen.arch), ("--task", chosen.task)]
    flags = [word for flag, value in pairs if value for word in (flag, value)]
    flags += [word for pair in chosen.shapes.items() for word in ("--shape", "=".join(pair))]
    return flags + [word for op in chosen.use_plugins for word in ("--use-plugin", op)]


def as_input_flags(imgsz: ImageSize | None, labels: Path | None) -> list[str]:
    flags = []
    if imgsz:
        flags = ["--imgsz", str(imgsz) if isinstance(imgsz, Rect) else "{},{}".format(*imgsz)]
    return flags + (["--labels", str(labels)] if labels else [])


def output_file(example: str) -> Callable[[Command], Command]:
    path = click.Path(dir_okay=False, path_type=Path)
    return click.option("-o", "--output", required=True, metavar=example, type=path)


def refuse_to_overwrite(source: Path, output: Path) -> None:
    if output.exists() and output.samefile(source):
        raise FusedetError(f"{output} is the input, which would be lost. Choose another output.")
