"""What decides how an inference process loads and runs its models."""

import importlib
from dataclasses import dataclass
from pathlib import Path

from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend
from fusedet.spec.options import DecoderChoice


@dataclass(frozen=True)
class LoadOptions:
    models: list[Model]
    plan: PlanQuery
    workers: int | None = None
    build: bool = True
    plugin_libraries: tuple[Path, ...] = ()
    decoder: DecoderChoice = "auto"
    as_server: bool = False


def load_backend(options: LoadOptions, on_gpu: bool) -> Backend:
    """Imports only the chosen backend, since the other's libraries may not be installed."""
    module = importlib.import_module(f"fusedet.loader.{'gpu' if on_gpu else 'cpu'}")
    return module.load_backend(options)
