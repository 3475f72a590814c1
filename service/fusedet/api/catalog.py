"""The served models, and the meaning of a request's parameters for each."""

import functools
from collections.abc import Iterable
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError

from fusedet.api.errors import quoted
from fusedet.contract import Task
from fusedet.errors import Refusal
from fusedet.runtime.backend import BackendInfo
from fusedet.runtime.jobs import pack_parameters

Fields = Iterable[tuple[str, Any]]
_LONGEST_CACHED_QUERY = 1024
_Chosen = TypeVar("_Chosen", bound=BaseModel)
_NOUNS = {"detect": "detector", "classify": "classifier"}
_ROUTES = {
    "detect": "/v1/models/{}/detect",
    "classify": "/v1/models/{}/classify",
    "tensors": "/v2/models/{}/infer",
}


class CatalogModel:
    def __init__(self, info: BackendInfo, index: int) -> None:
        self.info, self.index, served = info, index, info.models[index]
        self.name, self.description = served.name, served.description
        self.task, self.layout = self.description.task, self.description.layout
        self._from_query = functools.lru_cache(256)(self._pack)

    def parameters(self, query: bytes, fields: Fields = ()) -> bytes:
        """Packed for a job."""
        if fields or len(query) > _LONGEST_CACHED_QUERY:
            return self._pack(query, fields)
        return self._from_query(query)

    def choose(self, defaults: _Chosen, query: bytes, fields: Fields) -> _Chosen:
        """The body's fields override the query, and that the defaults."""
        kind, pairs = (
            type(defaults),
            parse_qsl(query.decode(errors="replace"), keep_blank_values=True),
        )
        try:
            return kind(
                **defaults.model_dump() | self._collect(pairs, kind) | self._collect(fields, kind)
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise Refusal(
                "invalid_parameter",
                f"{problem['loc'][0]} is {quoted(problem['input'])}. {problem['msg']}.",
            ) from None

    def reply(self, images: list[dict[str, Any]]) -> dict[str, Any]:
        metadata = {
            "imageCount": len(images),
            "model": self.name,
            "sourceSha256": self.description.source_sha256,
            "backend": self.info.backend,
        }
        return {"images": images, "metadata": metadata}

    def _pack(self, query: bytes, fields: Fields = ()) -> bytes:
        chosen = self.choose(self.description.defaults, query, fields)
        ids = [each for wanted in set(chosen.classes or ()) for each in self._ids_of(wanted)]
        return pack_parameters(chosen, ids or None, self.info.most_classes)

    def _collect(self, fields: Fields, kind: type[BaseModel]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in fields:
            if name not in kind.model_fields:
                raise Refusal(
                    "invalid_parameter",
                    f"There is no parameter {quoted(name)}. Use {', '.join(kind.model_fields)}.",
                )
            if name == "classes":
                values.setdefault(name, []).extend(self._split_classes(value))
            elif value is not None:
                values[name] = value
        return values

    def _split_classes(self, value: Any) -> list[Any]:
        if isinstance(value, str) and value not in self.description.class_names:
            return [part.strip() for part in value.split(",") if part.strip()]
        return value if isinstance(value, list) else [] if value is None else [value]

    def _ids_of(self, wanted: int | str) -> list[int]:
        if ids := self.description.ids_of(wanted):
            return ids
        raise Refusal(
            "unknown_class",
            f"{self.name} has no class {quoted(wanted)}. GET /v1/models lists its classes.",
        )


class Catalog:
    def __init__(self, info: BackendInfo) -> None:
        self.info = info
        models = [CatalogModel(info, index) for index in range(len(info.models))]
        self._by_name = {model.name: model for model in models}
        self._first: dict[Task | None, CatalogModel] = {m.task: m for m in reversed(models)}

    def find(self, name: str | None, task: Task | None) -> CatalogModel:
        model = self._first.get(task) if name is None else self._by_name.get(name)
        if model is None:
            what = _NOUNS[str(task)] if name is None else f"model {quoted(name)}"
            raise Refusal(
                "unknown_model", f"There is no {what}. The models are {', '.join(self._by_name)}."
            )
        if task and task != model.task:
            why = getattr(model.layout, "why_no_detector", "") if task == "detect" else ""
            raise Refusal(
                "wrong_task",
                f"{model.name} is no {_NOUNS[task]}{f': it is {why}' if why else ''}. "
                f"POST to {_ROUTES[model.task].format(model.name)}.",
            )
        return model
