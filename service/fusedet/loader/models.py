"""What both backends do around loading each model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fusedet.core.errors import FusedetError
from fusedet.repository.models import Model
from fusedet.runtime.backend import ServedModel
from fusedet.spec.model import DetectorIO, GraphOptions

_log = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")


def load_models(
    models: Sequence[Model], load: Callable[[Model], tuple[ServedModel, _Loaded]], as_server: bool
) -> tuple[list[ServedModel], list[_Loaded]]:
    """A server also keeps a greyscale detector's raw tensors, which /v2 clients rely on.

    The tensors then have the model's place and its detector comes last, so that the same
    detector as without it answers /v1/detect.
    """
    in_place, last = [], []
    for model in models:
        loaded = load(model)
        spec = loaded[0].spec
        if note := spec.unused_thresholds():
            _log.warning("%s: %s", model.name, note)
        is_grey = isinstance(spec.layout, DetectorIO) and spec.layout.from_greyscale
        if is_grey and as_server and not model.graph_options.task:
            _log.info("%s is served as plain tensors too. --task detect saves that.", model.name)
            plain = replace(model, labels=None, defaults={})
            try:
                in_place.append(load(plain.overridden(GraphOptions(task="tensors"))))
                last.append(loaded)
                continue
            except FusedetError as error:
                _log.warning("%s is served only as a detector. %s", model.name, error)
        in_place.append(loaded)
    return [each for each, _ in in_place + last], [each for _, each in in_place + last]
