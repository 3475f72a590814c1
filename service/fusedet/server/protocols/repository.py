"""Triton's model repository extension: list, load and unload models."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from fusedet.core.errors import FusedetError, Refusal, quoted
from fusedet.repository.models import find_models
from fusedet.server.http.api_keys import ApiKeys
from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint, JsonResponse, WireProtocol
from fusedet.server.http.inference import Inference
from fusedet.server.http.reloads import Reloads
from fusedet.server.settings import ServerSettings

_MAX_NAME = 255
_IGNORED = {"unload_dependents"}  # Triton's clients always send it.


class _Body(BaseModel):
    ready: bool = False
    parameters: dict[str, object] = {}


class Repository:
    """The part that REST and gRPC share."""

    def __init__(self, inference: Inference, reloads: Reloads, settings: ServerSettings) -> None:
        self._inference, self._reloads, self._settings = inference, reloads, settings
        self._admin = ApiKeys([settings.admin_key]) if settings.admin_key else None

    async def index(self, only_ready: bool) -> list[dict[str, str]]:
        found = [] if only_ready else await asyncio.to_thread(self._names_in_folders)
        served = [each.name for each in self._inference.models.info.models]
        return [
            {
                "name": name,
                "version": "1",
                "state": "READY" if name in served else "UNAVAILABLE",
                "reason": self._reloads.failures.get(name, "" if name in served else "unloaded"),
            }
            for name in sorted({*served, *found})
        ]

    def require_admin(self, headers: dict[bytes, bytes]) -> None:
        if self._admin is None:
            raise Refusal("forbidden", "Loading and unloading are off. Serve with --admin-key.")
        if not self._admin.admit(headers):
            raise Refusal("unauthorized", "Send the admin key, as `Authorization: Bearer KEY`.")

    async def change(self, name: str, unload: bool, parameters: set[str]) -> None:
        if others := parameters - _IGNORED:
            raise Refusal(
                "invalid_parameter",
                f"{quoted(min(others))} is not supported. Put the files in the model's folder.",
            )
        if len(name) > _MAX_NAME or not name.isprintable():
            raise Refusal("unknown_model", f"No model can be named {quoted(name)}.")
        await self._reloads.change(name, unload)

    def _names_in_folders(self) -> list[str]:
        names: list[str] = []
        for given in self._settings.model_paths:
            with suppress(FusedetError, OSError):  # A reload reports that.
                names += find_models(given)
        return names


class RepositoryRoutes(WireProtocol):
    def __init__(self, repository: Repository, inference: Inference) -> None:
        self._repository, self._inference = repository, inference

    def endpoints(self) -> Iterator[Endpoint]:
        yield Endpoint("POST", "/v2/repository/index", self._index)
        for action, unload in (("load", False), ("unload", True)):
            path, handler = (
                f"/v2/repository/models/{{name}}/{action}",
                partial(self._change, unload),
            )
            yield Endpoint("POST", path, handler, needs_key_header=False)

    async def _index(self, request: RequestContext) -> Response:
        return JsonResponse(await self._repository.index((await self._read(request)).ready))

    async def _change(self, unload: bool, request: RequestContext) -> Response:
        self._repository.require_admin(request.headers)
        body = await self._read(request)
        await self._repository.change(request.path_params["name"], unload, set(body.parameters))
        return JsonResponse({})

    async def _read(self, request: RequestContext) -> _Body:
        request.admit(self._inference.admission, "")
        body = await request.read_body()
        request.release()  # or this request would keep the models that it replaces in use
        try:
            return _Body.model_validate_json(body or b"{}")
        except ValidationError:
            raise Refusal("malformed_body", "Send a JSON object, or no body.") from None
