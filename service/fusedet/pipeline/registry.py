"""The served models, and the meaning of a request's parameters for each."""

import functools
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from fusedet.core.errors import Refusal, quoted
from fusedet.runtime.backend import BackendInfo
from fusedet.runtime.jobs import pack_parameters
from fusedet.spec.model import Task
from fusedet.tasks.params import Asked, Chosen, choose, class_ids, split_classes

Fields = Iterable[tuple[str, Any]]
_MAX_CACHED_QUERY = 1024
_NOUNS = {"detect": "detector", "classify": "classifier"}
_ROUTES = {
    "detect": "/v1/models/{}/detect",
    "classify": "/v1/models/{}/classify",
    "tensors": "/v2/models/{}/infer",
}


class DetectOptions(Asked):
    format: Literal["json", "jpeg", "png"] = "json"


class Wish(NamedTuple):
    options: DetectOptions
    packed: bytes  # for a job


class CatalogModel:
    def __init__(self, info: BackendInfo, index: int) -> None:
        self.info, self.index, served = info, index, info.models[index]
        self.name, self.spec = served.name, served.spec
        # A model that is served in two ways has one share of the limits.
        self.share = [each.name for each in info.models].index(self.name)
        self.task, self.layout = self.spec.task, self.spec.layout
        self._from_query = functools.lru_cache(256)(self._wish)
        self.default_parameters = self.wish(b"").packed

    def wish(self, query: bytes, fields: Fields = ()) -> Wish:
        if fields or len(query) > _MAX_CACHED_QUERY:
            return self._wish(query, fields)
        return self._from_query(query)

    def choose(self, kind: type[Chosen], query: bytes, fields: Fields) -> Chosen:
        """The body's fields override the query, and that the model's defaults."""
        given = self._collect(query_fields(query)) | self._collect(fields)
        return choose(kind, self.spec.defaults.model_dump(), given)

    def pack(self, options: DetectOptions) -> Wish:
        ids = class_ids(options, self.name, self.spec) if self.task == "detect" else None
        return Wish(options, pack_parameters(options, ids, self.info.max_classes))

    def reply(self, images: list[dict[str, Any]]) -> dict[str, Any]:
        metadata = {
            "imageCount": len(images),
            "model": self.name,
            "sourceSha256": self.spec.source_sha256,
            "backend": self.info.backend,
        }
        return {"images": images, "metadata": metadata}

    def _wish(self, query: bytes, fields: Fields = ()) -> Wish:
        return self.pack(self.choose(DetectOptions, query, fields))

    def _collect(self, fields: Fields) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in fields:
            if name == "classes":
                values.setdefault(name, []).extend(split_classes(value, self.spec))
            elif value is not None:
                values[name] = value
        return values


def query_fields(query: bytes) -> list[tuple[str, str]]:
    return parse_qsl(query.decode(errors="replace"), keep_blank_values=True)


class Catalog:
    def __init__(self, info: BackendInfo) -> None:
        self.info = info
        models = [CatalogModel(info, index) for index in range(len(info.models))]
        self._names = list(dict.fromkeys(model.name for model in models))
        # The first with each name, task, or both.
        self._first: dict[tuple[str | None, Task | None], CatalogModel] = {
            key: model
            for model in reversed(models)
            for key in ((model.name, None), (None, model.task), (model.name, model.task))
        }

    def find(self, name: str | None, task: Task | None) -> CatalogModel:
        model = self._first.get((name, task)) or self._first.get((name, None))
        if model is None:
            what = _NOUNS[str(task)] if name is None else f"model {quoted(name)}"
            raise Refusal(
                "unknown_model", f"There is no {what}. The models are {', '.join(self._names)}."
            )
        if task and task != model.task:
            why = getattr(model.layout, "why_no_detector", "") if task == "detect" else ""
            raise Refusal(
                "wrong_task",
                f"{model.name} is no {_NOUNS[task]}{f': it is {why}' if why else ''}. "
                f"POST to {_ROUTES[model.task].format(model.name)}.",
            )
        return model
