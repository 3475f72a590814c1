"""The commands, with their arguments, options and environment variables."""

import re
from pathlib import Path

import click

import fusedet
from fusedet.cli.main import main
from tests.surface.values import plain

_KINDS = (
    (click.types.IntParamType, "an integer"),
    (click.types.FloatParamType, "a number"),
    (click.Choice, "a choice"),
)


def command_facts():
    yield from _command(click.Context(main, info_name="fusedet", **main.context_settings))
    # Only a whole string counts: a comment or a message may outlive the code that read it.
    for path in Path(fusedet.__file__).parent.rglob("*.py"):
        for name in re.findall(r"""["'](FUSEDET_\w+)["']""", path.read_text("utf-8")):
            yield f"variable {name}"


def _command(context):
    command, path = context.command, context.command_path
    yield f"command {path}"
    parameters = command.get_params(context)
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        yield from (f"command {path} argument {position}: {fact}" for fact in _value(argument))
    for option in (each for each in parameters if isinstance(each, click.Option)):
        name = next((flag for flag in option.opts if flag.startswith("--")), option.opts[0])
        yield from (f"command {path} {name}: {fact}" for fact in _option(option, name))
        yield from (f"variable {each}" for each in _variables(option))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            yield from _command(click.Context(inner, context, name, **inner.context_settings))


def _option(option, name):
    yield from (f"also {flag}" for flag in option.opts if flag != name)
    yield from (f"negated by {flag}" for flag in option.secondary_opts)
    for variable in _variables(option):
        yield f"variable {variable}"
        if option.multiple:
            yield f"variable split at {option.type.envvar_list_splitter or 'white space'}"
    if option.is_flag:
        yield "takes no value"
        yield f"{'on' if option.default is True else 'off'} by default"
    else:
        yield from _value(option)


def _variables(option):
    return [option.envvar] if isinstance(option.envvar, str) else option.envvar or []


def _value(parameter):
    kind = parameter.type
    yield f"takes {next((text for base, text in _KINDS if isinstance(kind, base)), 'text')}"
    yield "required" if parameter.required else "optional"
    if parameter.multiple or parameter.nargs == -1:
        yield "repeatable"
    if (default := parameter.to_info_dict()["default"]) is not None:
        values = default if isinstance(default, list | tuple) else [default]
        yield from (f"default {plain(each)}" for each in values)
    if isinstance(kind, click.Choice):
        yield from (f"choice {each}" for each in kind.choices)
        if not kind.case_sensitive:
            yield "in any letter case"
    if isinstance(kind, click.IntRange | click.FloatRange):
        if kind.min is not None:
            yield f"{'above' if kind.min_open else 'at least'} {plain(kind.min)}"
        if kind.max is not None:
            yield f"{'below' if kind.max_open else 'at most'} {plain(kind.max)}"
