"""What both backends do around loading each model."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fusedet.loader.ways import SecondTask, Ways
from fusedet.repository.models import Model
from fusedet.runtime.backend import ServedModel
from fusedet.tasks.registry import task_of

_Loaded = TypeVar("_Loaded")


def load_models(
    models: Sequence[Model],
    load: Callable[[Model], tuple[ServedModel, _Loaded]],
    as_server: bool,
    second_task: SecondTask = lambda _model: None,
) -> tuple[list[ServedModel], dict[int, _Loaded]]:
    """Returns the served models in order, and what `load` made for each, by its id.

    A server may load a model in two ways. The way that it has gained comes after all the models,
    so that the same model as without it answers /v1/detect.
    """
    ways = Ways(load, lambda each: each[0].spec, second_task)
    pairs = [ways.both(model) if as_server else (ways.one(model), None) for model in models]
    in_order = [each for way in zip(*pairs, strict=True) for each in way if each]
    for number, (served, _) in enumerate(in_order):
        served.id = number
        if not served.spec.layout.joins:
            served.max_batch = 1
        task_of(served.spec).log_notes(served.name)
    return [served for served, _ in in_order], {served.id: made for served, made in in_order}
