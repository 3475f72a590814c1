"""streams.toml, in which the operator names the cameras. No message quotes a source."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from tomlkit.exceptions import ParseError, TOMLKitError

from fusedet.core.errors import FusedetError, quoted
from fusedet.repository.files import read_text
from fusedet.streams.addresses import resolve_source
from fusedet.tasks.registry import TASKS

MAX_STREAMS = 10_000
_MAX_NAME = 100
_EXAMPLE = 'a table such as [streams.door], with source = "rtsp://..."'


class _Keys(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    source: str = Field(repr=False)
    model: str | None = None
    track: bool = False
    fps: float | None = Field(None, gt=0)
    loop: bool = False
    timeout: float = Field(10, gt=0, le=3600)


class StreamConfig(_Keys):
    name: str
    params: dict[str, Any] = {}  # for the model, whose task checks them once it is loaded
    shard: int = 0


def read_streams(path: Path, models: Collection[str], shards: int = 1) -> list[StreamConfig]:
    """The streams take the shards in turn, so adding one at the end moves no other."""
    streams = []
    for position, (name, table) in enumerate(_tables(path).items()):
        try:
            streams.append(_read_stream(name, table, path.parent, models, position % shards))
        except FusedetError as error:
            raise FusedetError(f"{path}: stream {quoted(name)}: {error}") from None
    return streams


def _tables(path: Path) -> dict[str, Any]:
    try:
        document = tomlkit.parse(read_text(path)).unwrap()
    except ParseError as error:  # Its own message may quote a password.
        raise FusedetError(
            f"{path} is not valid TOML at line {error.line}, column {error.col + 1}. "
            "Check the quotes there, and that no name or key is given twice."
        ) from None
    except TOMLKitError as error:
        raise FusedetError(f"{path} is not valid TOML: {error} Give each key once.") from None
    tables = document.pop("streams", None)
    if document:
        raise FusedetError(
            f"{path}: {quoted(min(document))} is not a stream. Give each one {_EXAMPLE}."
        )
    if not tables or not isinstance(tables, dict):
        raise FusedetError(f"{path} names no stream. Give each one {_EXAMPLE}.")
    if len(tables) > MAX_STREAMS:
        raise FusedetError(f"{path} has over {MAX_STREAMS:,} streams. Divide it.")
    return tables


def _read_stream(
    name: str, table: Any, folder: Path, models: Collection[str], shard: int
) -> StreamConfig:
    if not (name.strip(". ") and name.isprintable() and len(name) <= _MAX_NAME) or "/" in name:
        raise FusedetError(f"Give it a name of 1 to {_MAX_NAME} printable characters, with no /.")
    if not isinstance(table, dict):
        raise FusedetError(f"Make it {_EXAMPLE}.")
    params = (task.params_type.model_fields for task in TASKS.values() if task.takes_images)
    known = dict.fromkeys([*_Keys.model_fields, *(key for each in params for key in each)])
    if unknown := [key for key in table if key not in known]:
        is_dotted = isinstance(table[unknown[0]], dict)
        fix = "Put a name that has a dot in quotes" if is_dotted else f"Use {', '.join(known)}"
        raise FusedetError(f"There is no key {quoted(unknown[0])}. {fix}.")
    try:
        keys = _Keys(**table)
    except ValidationError as error:
        problem = error.errors()[0]
        raise FusedetError(f"{problem['loc'][0]}: {problem['msg']}.") from None
    if keys.model is not None and keys.model not in models:
        raise FusedetError(
            f"The model {quoted(keys.model)} is not served. Add it with --model, or use one of "
            f"these: {', '.join(models)}."
        )
    own = keys.model_dump() | {"source": resolve_source(keys.source, folder)}
    others = {key: value for key, value in table.items() if key not in own}
    return StreamConfig.model_validate(own | {"name": name, "params": others, "shard": shard})
