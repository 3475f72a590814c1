"""What decides how an inference process loads and runs its models."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend, ServedModel
from fusedet.spec.options import DecoderChoice


class Compiled(NamedTuple):
    """All that is needed to run a model, with none of the user's files."""

    served: ServedModel
    content: bytes  # a plan, or a graph for ONNX Runtime


class Store:
    """Holds what was compiled for each model: a list for each way, with its input shapes.

    This one holds nothing. A server's lets a new process load what the last one served.
    """

    def begin(self, name: str) -> list[list[Compiled]] | None:
        """Called before each model is loaded, and with "" after the last."""
        return None

    def keep(self, name: str, compiled: list[list[Compiled]]) -> None:
        pass


@dataclass(frozen=True)
class LoadOptions:
    models: list[Model]
    plan: PlanQuery
    workers: int | None = None
    build: bool = True
    plugin_libraries: tuple[Path, ...] = ()
    decoder: DecoderChoice = "auto"
    as_server: bool = False
    store: Store = field(default_factory=Store)


def load_backend(options: LoadOptions, on_gpu: bool) -> Backend:
    """Imports only the chosen backend, since the other's libraries may not be installed."""
    module = importlib.import_module(f"fusedet.loader.{'gpu' if on_gpu else 'cpu'}")
    return module.load_backend(options)
