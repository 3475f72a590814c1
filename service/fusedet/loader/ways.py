"""The ways in which one model is served.

Version 0.1.0 served some of today's detectors as plain tensors. Clients rely on that, so such a
model keeps that second task, unless the user picks one.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from fusedet.core.errors import FusedetError
from fusedet.repository.models import Model
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import GraphOptions, TaskName
from fusedet.tasks.detections import DETECT
from fusedet.tasks.registry import TASKS, task_of

_log = logging.getLogger(__name__)
_Loaded = TypeVar("_Loaded")
# Reads a model's source for its second task. Only a backend that stores plans needs to.
SecondTask = Callable[[Model], TaskName | None]


@dataclass
class Ways(Generic[_Loaded]):
    load: Callable[[Model], _Loaded]
    spec_of: Callable[[_Loaded], ModelSpec]
    second_task: SecondTask

    def one(self, model: Model) -> _Loaded:
        """The model with its own task, even if a plan with the second is stored."""
        loaded = self.load(model)
        return self.load(_as_detector(model)) if self._is_outdated(model, loaded) else loaded

    def both(self, model: Model) -> tuple[_Loaded | None, _Loaded | None]:
        """The model as it has always been served, and with the task that it has gained, if any.

        One of the two is enough: the failure of the other is only logged.
        """
        if model.graph_options.task:
            return self.load(model), None
        try:
            loaded = self.load(model)
        except FusedetError as error:
            if not (second := self.second_task(model)):
                raise
            established = self.load(_plain(model, second))
            _warn_of_one_way(model, self.spec_of(established), error)
            return established, None
        if self._is_outdated(model, loaded):
            return loaded, self._besides(loaded, _as_detector(model))
        if second := task_of(self.spec_of(loaded)).also_serves_as:
            noun, own = TASKS[second].noun, task_of(self.spec_of(loaded)).name
            _log.info("%s is served as %s too. --task %s saves that.", model.name, noun, own)
            return self._besides(loaded, _plain(model, second)), loaded
        return loaded, None

    def _is_outdated(self, model: Model, loaded: _Loaded) -> bool:
        """Whether this is a plan from before the model gained its task."""
        may_be = not model.graph_options.task and task_of(self.spec_of(loaded)).may_be_outdated
        return may_be and self.second_task(model) is not None

    def _besides(self, loaded: _Loaded, other: Model) -> _Loaded | None:
        try:
            return self.load(other)
        except FusedetError as error:
            _warn_of_one_way(other, self.spec_of(loaded), error)
            return None


def _as_detector(model: Model) -> Model:
    return model.overridden(GraphOptions(task=DETECT))


def _plain(model: Model, task: TaskName) -> Model:
    return replace(model, labels=None, defaults={}).overridden(GraphOptions(task=task))


def _warn_of_one_way(model: Model, served: ModelSpec, error: FusedetError) -> None:
    _log.warning("%s is served with the task %s only. %s", model.name, task_of(served).name, error)
