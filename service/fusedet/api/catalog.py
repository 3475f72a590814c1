"""The served models, and the meaning of a request's parameters for each."""

import functools
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError

from fusedet.api.errors import quoted
from fusedet.contract import Parameters
from fusedet.errors import Refusal
from fusedet.runtime.backend import BackendInfo
from fusedet.runtime.jobs import pack_parameters

Fields = Iterable[tuple[str, Any]]
_LONGEST_CACHED_QUERY = 1024
_NAMES = ", ".join(Parameters.model_fields)


class CatalogModel:
    def __init__(self, info: BackendInfo, index: int) -> None:
        self.info, self.index, served = info, index, info.models[index]
        self.name, self.description = served.name, served.description
        self.layout = self.description.layout
        self._from_query = functools.lru_cache(256)(self._pack)

    def parameters(self, query: bytes, fields: Fields = ()) -> bytes:
        """Packed for a job. The body's fields override the query, and that the model's defaults."""
        if fields or len(query) > _LONGEST_CACHED_QUERY:
            return self._pack(query, fields)
        return self._from_query(query)

    def _pack(self, query: bytes, fields: Fields = ()) -> bytes:
        asked = self._collect(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))
        try:
            chosen = Parameters(
                **self.description.defaults.model_dump() | asked | self._collect(fields)
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise Refusal(
                "invalid_parameter",
                f"{problem['loc'][0]} is {quoted(problem['input'])}. {problem['msg']}.",
            ) from None
        ids = [each for wanted in set(chosen.classes or ()) for each in self._ids_of(wanted)]
        return pack_parameters(chosen, ids or None, self.info.most_classes)

    def _collect(self, fields: Fields) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in fields:
            if name not in Parameters.model_fields:
                raise Refusal(
                    "invalid_parameter",
                    f"There is no parameter {quoted(name)}. Use {_NAMES}.",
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
        self._first, self._by_name = models[0], {model.name: model for model in models}

    def find(self, name: str | None) -> CatalogModel:
        if name is None:
            return self._first
        if name not in self._by_name:
            raise Refusal(
                "unknown_model",
                f"There is no model {quoted(name)}. Use {', '.join(self._by_name)}.",
            )
        return self._by_name[name]
