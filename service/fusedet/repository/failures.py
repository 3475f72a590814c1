"""Records failed builds beside the plans, so that the next start need not repeat them."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fusedet.core.errors import ModelError
from fusedet.repository.files import write_atomically
from fusedet.repository.models import Model
from fusedet.repository.plans import Target
from fusedet.spec.options import BuildOptions, Fallback

_log = logging.getLogger(__name__)


class Failure(BaseModel):
    fallback: Fallback
    # Identifies fusedet, the driver and the plugin libraries. None if the failure may be temporary.
    software: str | None


class Failures:
    """The failed builds of one model, on one kind of GPU and version of TensorRT."""

    def __init__(self, model: Model, target: Target) -> None:
        self._model, self._target = model, target

    def find(self, options: BuildOptions) -> Failure | None:
        for path in self._paths(options):
            with suppress(OSError, ValidationError):
                return Failure.model_validate_json(path.read_bytes())
        return None

    def remember(self, options: BuildOptions, failure: Failure) -> None:
        try:
            write_atomically(self._paths(options)[0], failure.model_dump_json(indent=2).encode())
        except ModelError as error:
            _log.warning("The next start will try this build again. %s", error)

    def forget(self, options: BuildOptions) -> None:
        for path in self._paths(options):
            with suppress(OSError):
                path.unlink()

    def _paths(self, options: BuildOptions) -> list[Path]:
        model = self._model
        key = (
            model.source_sha256,
            self._target.model_dump(),
            options.model_dump(),
            model.image_size,
            model.graph_options.chosen(),
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:12]
        name = f"{options.recipe}-{options.precision}-{digest}.json"
        return [folder / "failures" / name for folder in model.plan_folders()]
