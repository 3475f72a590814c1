"""What decides how an inference process loads and runs its models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fusedet.repository.matching import Wanted
from fusedet.repository.models import Model


@dataclass(frozen=True)
class BackendOptions:
    models: list[Model]
    wanted: Wanted
    workers: int | None
    build: bool
    plugin_libraries: tuple[Path, ...]
    decoder: Literal["auto", "hardware", "cpu"]
