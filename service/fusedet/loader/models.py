"""What both backends do around loading each model."""

import itertools
from collections.abc import Callable
from typing import TypeVar

from fusedet.core.errors import ModelError
from fusedet.loader.options import Compiled, LoadOptions
from fusedet.loader.ways import SecondTask, Ways
from fusedet.repository.models import Model
from fusedet.repository.shapes import at_other_shapes
from fusedet.runtime.backend import ServedModel
from fusedet.tasks.registry import task_of

_Runnable = TypeVar("_Runnable")


def load_models(
    options: LoadOptions,
    compile_model: Callable[[Model], Compiled],
    start: Callable[[Compiled], _Runnable],
    second_task: SecondTask = lambda _model: None,
) -> tuple[list[ServedModel], dict[int, _Runnable]]:
    """Returns the served models in order, and what `start` made for each engine, by its id.

    A server may load a model in two ways. The way that it has gained comes after all the models,
    so that the same model as without it answers /v1/detect.
    """

    def load(model: Model) -> tuple[Compiled, _Runnable]:
        return (compiled := compile_model(model)), start(compiled)

    ways = Ways(load, lambda each: each[0].served.spec, second_task)
    in_order: tuple[list[ServedModel], list[ServedModel]] = [], []
    ids, runnables = itertools.count(), {}
    for model in options.models:
        if kept := options.store.begin(model.name):
            loaded = [[(each, start(each)) for each in way] for way in kept]
        else:
            pair = ways.both(model) if options.as_server else (ways.one(model), None)
            loaded = [[each] if each else [] for each in pair]
            main = next(way for way in reversed(loaded) if way)
            layout = main[0][0].served.spec.layout
            main += [_at_shape(each, load) for each in at_other_shapes(model, layout)]
            options.store.keep(model.name, [[each for each, _ in way] for way in loaded])
        for way, listed in zip(loaded, in_order, strict=True):
            for (served, _), runnable in way:
                served.id = next(ids)
                served.max_batch = served.max_batch if served.spec.layout.joins else 1
                runnables[served.id] = runnable
            if way:
                first, *others = (compiled.served for compiled, _ in way)
                first.other_shapes = others
                task_of(first.spec).log_notes(first.name)
                listed.append(first)
    options.store.begin("")
    return [*in_order[0], *in_order[1]], runnables


def _at_shape(
    model: Model, load: Callable[[Model], tuple[Compiled, _Runnable]]
) -> tuple[Compiled, _Runnable]:
    assert model.image_size
    size = "{},{}".format(*model.image_size)
    try:
        compiled, runnable = load(model)
    except ModelError as error:
        raise ModelError(f"With rect, {model.name} needs {size} too. {error}") from error
    # No model's name has a slash, since it is a file's or a folder's.
    compiled.served.name = f"{model.name}/{size}"
    return compiled, runnable
