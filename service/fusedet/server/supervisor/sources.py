"""The files that say what is served, which are read at start-up and at each reload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fusedet.core.errors import FusedetError, ModelError
from fusedet.repository.checkpoints import as_onnx
from fusedet.repository.files import read_text
from fusedet.repository.models import Model, find_models
from fusedet.server.key_file import key_lines
from fusedet.streams.config import StreamConfig, read_streams


class Scan(NamedTuple):
    names: list[str]  # of all the models that were found, in order
    models: dict[str, Model]
    failures: dict[str, str]


@dataclass
class Sources:
    model_paths: Sequence[str]
    override: Callable[[Model], Model]  # applies the command's options
    is_for_one_model: bool  # whether those options cannot apply to several
    given_keys: tuple[str, ...]
    key_file: Path | None
    streams_file: Path | None
    shards: int
    _names: dict[str, list[str]] = field(default_factory=dict)  # that each path last had
    _checkpoints: dict[Path, tuple[tuple[int, int], Path]] = field(default_factory=dict)
    _first_name: str = ""
    _files: tuple[Path, ...] = ()

    @property
    def paths(self) -> list[Path]:
        """Where a change may call for a reload."""
        given = [Path(each).expanduser() for each in self.model_paths]
        return [*given, *self._files, *filter(None, (self.key_file, self.streams_file))]

    def read_models(self, is_first: bool) -> Scan:
        scan = Scan([], {}, {})
        for given in self.model_paths:
            try:
                found = find_models(given, self._note if is_first else self._as_noted)
            except (FusedetError, OSError) as error:  # Its models stay until it is back.
                names = self._names.get(given) or [Path(given).stem or given]
                scan.names.extend(names)
                scan.failures.update(dict.fromkeys(names, str(error)))
                continue
            self._names[given] = list(found)
            for name, open_model in found.items():
                self._add(scan, name, open_model)
        self._files = tuple({*self._files, *(each.source for each in scan.models.values())})
        return scan

    def read_keys(self) -> tuple[str, ...]:
        if not self.key_file:
            return self.given_keys
        if not (keys := tuple(key_lines(read_text(self.key_file), str(self.key_file)))):
            raise FusedetError(f"{self.key_file} has no key.")
        return self.given_keys + keys

    def read_streams(self, models: Sequence[str]) -> list[StreamConfig]:
        return read_streams(self.streams_file, models, self.shards) if self.streams_file else []

    def _add(self, scan: Scan, name: str, open_model: Callable[[], Model]) -> None:
        try:
            if name in scan.names:
                scan.models.pop(name, None)
                raise ModelError(f"Two models are named {name!r}. Rename one file or folder.")
            scan.names.append(name)
            self._first_name = self._first_name or name
            if self.is_for_one_model and name != self._first_name:
                raise ModelError(
                    "--imgsz and --labels are for one model. Set them in each folder's model.toml."
                )
            scan.models[name] = self.override(open_model())
        except (FusedetError, OSError) as error:
            scan.failures[name] = str(error)

    def _note(self, path: Path) -> Path:
        self._checkpoints[path] = _version(path), (source := as_onnx(path))
        return source

    def _as_noted(self, path: Path) -> Path:
        """Whoever can write to a model folder must not be able to run code in the server."""
        if path.suffix.lower() not in (".pt", ".pth"):
            return path
        version, source = self._checkpoints.get(path, (None, path))
        if version != _version(path):
            raise ModelError(
                f"A reload does not open {path}, since such a file can run code. Export it to "
                "ONNX, or restart the server."
            )
        return source


def _version(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns
