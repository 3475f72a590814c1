"""The OpenAPI document, made from the endpoints' pydantic models."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema
from starlette.responses import Response

from fusedet.core.version import __version__
from fusedet.server.http.context import RequestContext
from fusedet.server.http.endpoint import Endpoint, JsonResponse, Operation, WireProtocol
from fusedet.server.status_codes import STATUSES
from fusedet.spec.params import parameter_schemas

_Json = dict[str, Any]
_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "Base64, or a data URL."}
_GREY_PIXEL = (  # a PNG
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGMoAgAAdABznPQ6lgAAAABJRU5ErkJggg=="
)
_KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


class Cause(BaseModel):
    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="The cause and the fix, for people.")


class Error(BaseModel):
    error: Cause


class OpenApi(WireProtocol):
    def __init__(self, protocols: Iterable[WireProtocol], has_keys: bool) -> None:
        self._endpoints = [each for protocol in protocols for each in protocol.endpoints()]
        self._has_keys = has_keys

    def endpoints(self) -> Iterator[Endpoint]:
        yield Endpoint("GET", "/openapi.json", self._serve)

    async def _serve(self, _request: RequestContext) -> Response:
        return JsonResponse(self.document)

    @functools.cached_property
    def document(self) -> _Json:
        described = [(each, each.operation) for each in self._endpoints if each.operation]
        replies: list[type[BaseModel]] = [Error, *(e.reply for _, e in described if e.reply)]
        _, schemas = models_json_schema(
            [(reply, "serialization") for reply in replies], ref_template=_REFERENCE
        )
        keys = {"securitySchemes": _KEY_SCHEMES} if self._has_keys else {}
        return {
            "openapi": "3.1.0",
            "info": {"title": "fusedet", "version": __version__},
            "paths": {
                endpoint.path: {endpoint.method.lower(): self._describe(endpoint, operation)}
                for endpoint, operation in described
            },
            "components": {"schemas": schemas["$defs"], **keys},
        }

    def _describe(self, endpoint: Endpoint, operation: Operation) -> _Json:
        schema = {"type": "string"} if operation.media_type.startswith("text/") else _FILE
        other = {operation.media_type: {"schema": schema}}
        content = _json_content(operation.reply) if operation.reply else other
        if operation.can_reply_with_image:
            content |= {f"image/{kind}": {"schema": _FILE} for kind in ("jpeg", "png")}
        responses = {"200": {"description": "Successful Response", "content": content}}
        for status in operation.errors:
            codes = ", ".join(f"`{code}`" for code, its in STATUSES.items() if its == status)
            responses[str(status)] = {"description": codes, "content": _json_content(Error)}
        described: _Json = {"operationId": operation.id, "summary": operation.summary}
        if operation.params and endpoint.method == "POST":
            described |= _image_request(endpoint.path, operation.params)
        elif "{" in endpoint.path:
            query = parameter_schemas(operation.params) if operation.params else {}
            described["parameters"] = parameters = _path_parameters(endpoint.path)
            for name, schema in query.items():
                schema.pop("default", None)
                parameters.append({"name": name, "in": "query", "schema": schema})
        if self._has_keys and endpoint.needs_key_header:
            described["security"] = [{name: []} for name in _KEY_SCHEMES]
        return described | {"responses": responses}


def _json_content(model: type[BaseModel]) -> _Json:
    return {"application/json": {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}


def _path_parameters(path: str) -> list[_Json]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]


def _image_request(path: str, params: type[BaseModel]) -> _Json:
    parameters = _path_parameters(path)
    in_json: _Json = {"image": _BASE64, "images": {"type": "array", "items": _BASE64}}
    for name, schema in parameter_schemas(params).items():
        # Not as "default": a model may have its own, and Swagger UI would send this one.
        if (usual := schema.pop("default", None)) and not isinstance(usual, str):
            schema["description"] += f" Usually {usual}."
        in_json[name] = schema
        if schema["type"] in ("array", "object"):  # In a query, these are text with commas.
            schema = {"type": "string", "description": schema["description"]}
            in_json[name] = {"anyOf": [schema, in_json[name]]}
        parameters.append(
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
        )
    # The form lists no parameter, or Swagger UI would make up values that override the query's.
    form = {"file": {"type": "array", "items": _FILE, "minItems": 1}}
    content = {
        "multipart/form-data": {
            "schema": {"type": "object", "properties": form, "required": ["file"]}
        },
        "application/octet-stream": {"schema": _FILE},
        "application/json": {
            "schema": {"type": "object", "properties": in_json},
            "example": {"image": _GREY_PIXEL},
        },
    }
    about = (
        "A raw image, multipart `file` parts, or base64 in JSON. A form or JSON may also hold the "
        "parameters, and then overrides the query."
    )
    body = {"required": True, "description": about, "content": content}
    return {"parameters": parameters, "requestBody": body}
