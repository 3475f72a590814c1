"""The models that a backend serves, found by name and task."""

from itertools import product
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel

from fusedet.core.errors import Refusal, quoted
from fusedet.pipeline.shapes import ShapeChooser
from fusedet.runtime.backend import BackendInfo, ServedModel
from fusedet.spec.options import TaskName
from fusedet.tasks.base import Task
from fusedet.tasks.params import Fields, ResolvedParams, validate
from fusedet.tasks.registry import task_of

TaskT = TypeVar("TaskT", bound=Task)


class LoadedModel(Generic[TaskT]):
    """A served model, with its task."""

    def __init__(self, served: ServedModel, info: BackendInfo) -> None:
        self.key, self.name, self.spec = served.key, served.name, served.spec
        self.task, self.info = cast(TaskT, task_of(served.spec)), info
        self.shapes = ShapeChooser[Any](served) if served.other_shapes else None
        self._defaults, self._mask_classes = served.spec.defaults.model_dump(), info.mask_classes
        self.default_params = self.resolve()

    def resolve(self, *sources: Fields, kind: type[BaseModel] | None = None) -> ResolvedParams:
        """Validates a request's parameters. Each source overrides the ones before it.

        A protocol that has parameters of its own passes a subclass of the task's as `kind`.
        """
        given: dict[str, Any] = {}
        for fields in sources:
            given |= self.task.collect(fields)
        params = validate(kind or self.task.params_type, self._defaults, given)
        return self.task.resolve(params, self.name, self._mask_classes)


class ModelRegistry:
    def __init__(self, info: BackendInfo) -> None:
        self.info = info
        models = [LoadedModel[Task](served, info) for served in info.models]
        self._names = list(dict.fromkeys(model.name for model in models))
        # The first model with each name, on each task's routes, and with each pair of them.
        self._first: dict[tuple[str | None, TaskName | None], LoadedModel[Any]] = {
            key: model
            for model in reversed(models)
            for key in product((model.name, None), (model.task.route(), None))
        }

    def find_for_images(self, name: str) -> LoadedModel[Task]:
        """Of the ways in which a model is served, the one that takes images, or else the first."""
        ways = (model for (its, _), model in self._first.items() if its == name)
        return next((each for each in ways if each.task.takes_images), self.find(name))

    def find(self, name: str | None, task: type[TaskT] | None = None) -> LoadedModel[TaskT]:
        """With no name, finds the task's default model. With no task, any task will do."""
        if name is None and task and task.has_default_route:
            name = self.info.default_model
        if model := self._first.get((name, task.name if task else None)):
            return model
        if task and name is not None and (model := self._first.get((name, None))):
            own = model.task
            route = (
                f"/v1/models/{name}/{own.route()}"
                if own.takes_images
                else f"/v2/models/{name}/infer"
            )
            raise Refusal("wrong_task", f"{name} is {own.mismatch(task)}. POST to {route}.")
        what = task.noun if task and name is None else f"model {quoted(name)}"
        raise Refusal(
            "unknown_model", f"There is no {what}. The models are {', '.join(self._names)}."
        )
