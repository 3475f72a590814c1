"""What the OpenAPI document means, however it is spelled. Titles and descriptions are left out."""

from tests.surface.values import plain

_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"),
    *("minLength", "maxLength", "pattern", "format", "default"),
)


def openapi_facts(document):
    components = document["components"]
    schemas = components["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            for fact in _operation(operation, schemas):
                yield f"openapi {method.upper()} {path}: {fact}"
    for name, schema in schemas.items():
        yield from _schema(schema, f"openapi schema {name}")
    for name, scheme in components["securitySchemes"].items():
        for key in scheme.keys() - {"description"}:
            yield f"openapi security {name}: {key} {scheme[key]}"


def _operation(operation, schemas):
    yield f"id {operation['operationId']}"
    yield from (f"security {name}" for each in operation.get("security", ()) for name in each)
    for parameter in operation.get("parameters", ()):
        place = f"{parameter['in']} {parameter['name']}"
        yield f"{place} {'required' if parameter.get('required') else 'optional'}"
        yield from _schema(parameter["schema"], place, schemas)
    if body := operation.get("requestBody"):
        yield f"body {'required' if body.get('required') else 'optional'}"
        for kind, content in body["content"].items():
            yield from _schema(content["schema"], f"body {kind} $", schemas)
    for status, reply in operation["responses"].items():
        yield f"reply {status}"
        for kind, content in reply.get("content", {}).items():
            yield from _schema(content["schema"], f"reply {status} {kind}")


def _schema(schema, place, inlined=None):
    """A reference stays a name, which generated clients use, unless `inlined` has its schema."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        yield from _schema(inlined[name], place, inlined) if inlined else [f"{place} is {name}"]
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _schema(each, place, inlined)
    types = schema.get("type", [])
    yield from (f"{place} is {each}" for each in ([types] if isinstance(types, str) else types))
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    yield from (f"{place} choice {plain(each)}" for each in choices)
    for keyword in _KEYWORDS:
        if schema.get(keyword) is not None:
            yield f"{place} {keyword} {plain(schema[keyword])}"
    for each in (schema.get("items"), *schema.get("prefixItems", ())):
        if each:
            yield from _schema(each, f"{place}[]", inlined)
    for key, each in schema.get("properties", {}).items():
        yield f"{place}.{key} {'required' if key in schema.get('required', ()) else 'optional'}"
        yield from _schema(each, f"{place}.{key}", inlined)
