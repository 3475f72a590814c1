"""How values and JSON documents are written as facts."""

import json

_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
# Programs compare these fields' values too. The others vary with the machine, or are for people.
_FIXED_FIELDS = {
    *("status", "live", "ready", "success", "code", "backend", "jpegDecoder", "format"),
    *("platform", "extensions", "versions", "model_version", "datatype", "shape", "imageSize"),
    *("task", "conf", "iou", "max_det", "agnostic_nms"),
}


def plain(value):
    """As JSON, with 1.0 and 1 alike."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def fields(value, path="$"):
    """The path and the type of everything in a JSON document."""
    yield f"{path} is {_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(inner, f"{path}.{key}")
            if key in _FIXED_FIELDS:
                yield f"{path}.{key} = {plain(inner)}"
            elif key == "box":  # The released `Client` reads the corners by their position.
                yield f"{path}.box in the order {', '.join(inner)}"
    elif isinstance(value, list):
        for inner in value:
            is_named = path in ("$.models", "$.inputs", "$.outputs")
            yield from fields(inner, f"{path}[{inner['name'] if is_named else ''}]")
