"""Finds the endpoint for a request. FastAPI's routing would take a quarter of a request's time."""

from collections.abc import Sequence

from starlette.responses import Response
from starlette.routing import compile_path

from fusedet.core.errors import Refusal, quoted
from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint, WireProtocol


class WrongMethod(Refusal):
    def __init__(self, path: str, method: str) -> None:
        super().__init__("wrong_method", f"{quoted(path)} takes {method}.")
        self.allowed = "GET, HEAD" if method == "GET" else method


class Router:
    def __init__(self, protocols: Sequence[WireProtocol]) -> None:
        """Each path has one method, and earlier endpoints win."""
        self._protocols = protocols
        endpoints = [each for protocol in protocols for each in protocol.endpoints()]
        self._fixed = {each.path: each for each in endpoints if "{" not in each.path}
        self._patterns = [(compile_path(e.path)[0], e) for e in endpoints if "{" in e.path]

    def find(self, request: RequestContext) -> Endpoint | None:
        """Finds it by the path alone, and sets the request's `path_params`."""
        if endpoint := self._fixed.get(request.path):
            return endpoint
        for pattern, endpoint in self._patterns:
            if found := pattern.fullmatch(request.path):
                request.path_params = found.groupdict()
                return endpoint
        return None

    def error_response(self, refusal: Refusal, path: str) -> Response:
        """In the form of the protocol that `path` belongs to."""
        owners = (
            each
            for each in self._protocols
            if each.error_prefix and f"{path}/".startswith(f"{each.error_prefix}/")
        )
        response = next(owners, WireProtocol).error_response(refusal)
        if isinstance(refusal, WrongMethod):
            response.headers["Allow"] = refusal.allowed
        return response
