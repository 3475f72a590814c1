"""Completes error messages from shared code, which may name another command's option."""

import re

import click

_OPTION = re.compile(r"(?<![\w/-])--[a-z][a-z-]*")
_OWNERS = {
    "build": "`fusedet build MODEL -o FOLDER` has {}, and the other commands take that folder.",
    "serve": "`fusedet serve` has {}.",
}


def with_other_commands(message: str, command: click.Command, group: click.Group) -> str:
    """Adds where to find each option that `message` names and `command` lacks."""
    missing = [each for each in dict.fromkeys(_OPTION.findall(message)) if not _has(command, each)]
    for name, sentence in _OWNERS.items():
        if found := [each for each in missing if _has(group.commands[name], each)]:
            message += " " + sentence.format(" and ".join(found))
            missing = [each for each in missing if each not in found]
    return message


def _has(command: click.Command, option: str) -> bool:
    inner = command.commands.values() if isinstance(command, click.Group) else ()
    own = any(option in (*each.opts, *each.secondary_opts) for each in command.params)
    return own or any(_has(each, option) for each in inner)
