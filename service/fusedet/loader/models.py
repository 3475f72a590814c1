"""What both backends do around loading each model."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fusedet.core.errors import FusedetError
from fusedet.repository.models import Model
from fusedet.runtime.backend import ServedModel
from fusedet.spec.options import GraphOptions
from fusedet.tasks.registry import TASKS, task_of

_log = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")


def load_models(
    models: Sequence[Model], load: Callable[[Model], tuple[ServedModel, _Loaded]], as_server: bool
) -> tuple[list[ServedModel], dict[int, _Loaded]]:
    """Returns the served models in order, and what `load` made for each, by its id.

    A server may load a model with a second task, which clients rely on. That one then takes the
    model's place in the order, so that the same model as without the first answers /v1/detect.
    """
    in_place, last, loaded, ids = [], [], {}, itertools.count()

    def add(model: Model) -> ServedModel:
        served, runnable = load(model)
        served.id = next(ids)
        loaded[served.id] = runnable
        if not served.spec.layout.joins:
            served.max_batch = 1
        task_of(served.spec).log_notes(model.name)
        return served

    for model in models:
        task = task_of((served := add(model)).spec)
        if as_server and (second := task.also_serves_as) and not model.graph_options.task:
            noun = TASKS[second].noun
            _log.info("%s is served as %s too. --task %s saves that.", model.name, noun, task.name)
            plain = replace(model, labels=None, defaults={})
            try:
                in_place.append(add(plain.overridden(GraphOptions(task=second))))
                last.append(served)
                continue
            except FusedetError as error:
                _log.warning("%s is served only as a %s. %s", model.name, task.noun, error)
        in_place.append(served)
    return in_place + last, loaded
