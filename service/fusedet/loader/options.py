"""What decides how an inference process loads and runs its models."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend


@dataclass(frozen=True)
class LoadOptions:
    models: list[Model]
    wanted: PlanQuery
    workers: int | None
    build: bool
    plugin_libraries: tuple[Path, ...]
    decoder: Literal["auto", "hardware", "cpu"]
    as_server: bool = False


def load_backend(options: LoadOptions, on_gpu: bool) -> Backend:
    """Imports only the libraries of the one that is chosen."""
    module = importlib.import_module(f"fusedet.loader.{'gpu' if on_gpu else 'cpu'}")
    return module.load_backend(options)
