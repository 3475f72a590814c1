"""The Open Inference Protocol's bodies: JSON, then the tensors of its binary extension."""

import itertools
import json
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import BaseModel, Field, StrictInt, ValidationError, field_validator, model_validator

from fusedet.core.errors import Refusal, quoted
from fusedet.server.http.bodies import from_base64

HEADER_LENGTH = "Inference-Header-Content-Length"
BYTES = "object"  # as a NumPy type
DATATYPES = {"bool": "BOOL", BYTES: "BYTES"}
DATATYPES |= {
    f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
DATATYPES |= {f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)}
MAX_TENSORS, MAX_AXES = 1024, 16
_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}
_JSON_TYPES_BY_KIND: dict[str, set[type]] = {
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float},
    "O": {str},
}
# A value takes some 40 bytes once parsed.
_MAX_JSON_VALUES, _MAX_BYTES_ELEMENTS = 2_000_000, 65_536
_LENGTH = struct.Struct("<I")
_Size = Annotated[StrictInt, Field(ge=0, lt=2**31)]


_IGNORED = {"content_type"}  # MLServer's and KServe's clients add it, for their own codecs.


class _Part(BaseModel):
    parameters: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        """Some clients write every field that they do not use as null."""
        return (
            {k: v for k, v in fields.items() if v is not None}
            if isinstance(fields, dict)
            else fields
        )

    @field_validator("parameters")
    @classmethod
    def _only_meant(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        return meant_parameters(parameters)


class _Input(_Part):
    name: str
    shape: list[_Size] = Field(max_length=MAX_AXES)
    datatype: str
    data: Any = None


class _Output(_Part):
    name: str


class _Head(_Part):
    id: str | None = None
    inputs: list[_Input] = Field(max_length=MAX_TENSORS, fail_fast=True)
    outputs: list[_Output] = Field([], max_length=MAX_TENSORS, fail_fast=True)


@dataclass(frozen=True)
class InferRequest:
    id: str | None
    parameters: dict[str, Any]
    inputs: dict[str, np.ndarray]
    outputs: dict[str, dict[str, Any]]  # the requested outputs, with their parameters
    all_binary: bool = False


def meant_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in parameters.items() if v is not None and k not in _IGNORED}


def dtype_of(name: str, datatype: str) -> np.dtype:
    if datatype not in _DTYPES:
        raise invalid(name, f"has the unknown datatype {quoted(datatype)}")
    return np.dtype(_DTYPES[datatype])


def add_input(
    inputs: dict[str, np.ndarray], name: str, values: np.ndarray, shape: list[int]
) -> None:
    if name in inputs:
        raise invalid(name, "is given twice")
    if values.size != math.prod(shape) or math.prod(filter(None, shape)) >= 2**31:
        raise invalid(name, f"has the shape {shape}, but {values.size} values")
    inputs[name] = values.reshape(shape)


def inflate(body: bytes, encoding: bytes, max_bytes: int) -> bytes:
    """Decompresses at most `max_bytes` + 1 bytes, so that the caller can detect a larger body."""
    if encoding.lower() not in (b"gzip", b"deflate"):
        raise _malformed(
            f"The encoding {quoted(encoding.decode('latin-1'))} is not gzip or deflate"
        )
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
    try:
        plain = inflater.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise _malformed(f"The body cannot be decompressed: {error}") from None
    if len(plain) <= max_bytes and not inflater.eof:
        raise _malformed("The compressed body is cut short")
    return plain


def parse_request(body: bytes, header_length: bytes | None) -> InferRequest:
    at = len(body)
    if header_length is not None:
        if not header_length.isdigit() or len(header_length) > 12 or int(header_length) > at:
            raise _malformed(f"{HEADER_LENGTH} must be a number of bytes within the body")
        at = int(header_length)
    head, inputs = _parse_head(body, at), dict[str, np.ndarray]()
    for each in head.inputs:
        refuse_extensions(each.name, each.parameters, "binary_data_size")
        dtype, size = dtype_of(each.name, each.datatype), each.parameters.get("binary_data_size")
        if size is None:
            values = _from_json(each.name, each.data, dtype)
        elif type(size) is not int or not 0 <= size <= len(body) - at or each.data is not None:
            raise invalid(each.name, "needs either data, or a binary_data_size within the body")
        else:
            values = from_binary(each.name, memoryview(body)[at : (at := at + size)], dtype)
        add_input(inputs, each.name, values, each.shape)
    if at < len(body):
        raise _malformed(f"{len(body) - at} bytes follow the last tensor. Check binary_data_size")
    all_binary = bool(head.parameters.pop("binary_data_output", False))
    for output in head.outputs:
        refuse_extensions(output.name, output.parameters, "binary_data", "classification")
    outputs = {each.name: each.parameters for each in head.outputs}
    return InferRequest(head.id, head.parameters, inputs, outputs, all_binary)


def _parse_head(body: bytes, end: int) -> _Head:
    if sum(body.count(mark, 0, end) for mark in (b",", b"[", b"{")) > _MAX_JSON_VALUES:
        raise _too_much_for_json("request")
    try:
        return _Head.model_validate(orjson.loads(memoryview(body)[:end]))
    except orjson.JSONDecodeError as error:
        raise _malformed(f"The request is not valid JSON: {error}") from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place = ".".join(map(str, problem["loc"]))[:80] or "The request"
        raise _malformed(f"{place}: {problem['msg']}") from None


def refuse_extensions(name: str, parameters: Mapping[str, Any], *known: str) -> None:
    if others := parameters.keys() - known:
        raise invalid(name, f"has the parameter {quoted(min(others))}, which is not supported")


def _from_json(name: str, data: Any, dtype: np.dtype) -> np.ndarray:
    if data is None:
        raise invalid(name, "has no data")
    values = data if isinstance(data, list) else [data]
    while (types := set(map(type, values))) == {list}:
        values = [value for row in values for value in row]
    if not types <= _JSON_TYPES_BY_KIND[dtype.kind]:
        raise invalid(name, f"has values that are not {DATATYPES[dtype.name]}")
    if dtype.kind == "O":
        return as_objects(name, map(from_base64, values))
    if dtype.kind in "iu" and values:
        limits = np.iinfo(dtype)
        if min(values) < limits.min or max(values) > limits.max:
            raise invalid(name, f"has values that do not fit {DATATYPES[dtype.name]}")
    with np.errstate(over="ignore"):
        return np.array(values, dtype)


def from_binary(name: str, data: memoryview, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "O":
        return as_objects(name, _split_elements(name, data))
    if len(data) % dtype.itemsize:
        raise invalid(name, f"has {len(data)} bytes, which is not a whole number of values")
    return np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)


def _split_elements(name: str, data: memoryview) -> Iterator[bytes]:
    while data:
        end = _LENGTH.size + int.from_bytes(data[: _LENGTH.size], "little")
        if end > len(data):
            raise invalid(name, "has an element that is cut short")
        yield bytes(data[_LENGTH.size : end])
        data = data[end:]


def as_objects(name: str, elements: Iterator[bytes]) -> np.ndarray:
    taken = list(itertools.islice(elements, _MAX_BYTES_ELEMENTS + 1))
    if len(taken) > _MAX_BYTES_ELEMENTS:
        raise invalid(name, "has too many elements")
    return np.array(taken, object)


def format_reply(
    model: str, request: InferRequest, outputs: Mapping[str, np.ndarray]
) -> tuple[bytes, int | None]:
    """Returns the body, and the length of its JSON if binary tensors follow it, or else None."""
    wanted = {n: request.outputs.get(n, {}).get("binary_data", request.all_binary) for n in outputs}
    listed, parts = [], []
    if sum(outputs[name].size for name in wanted if not wanted[name]) > _MAX_JSON_VALUES:
        raise _too_much_for_json("reply")
    for name, is_binary in wanted.items():
        values = outputs[name]
        entry: dict[str, Any] = {
            "name": name,
            "datatype": DATATYPES[values.dtype.name],
            "shape": values.shape,
        }
        if is_binary:
            parts.append(to_binary(values))
            entry["parameters"] = {"binary_data_size": len(parts[-1])}
        else:
            entry["data"] = values.ravel().tolist()
        listed.append(entry)
    head = {"model_name": model, "model_version": "1", "outputs": listed}
    # Not orjson, which would turn NaN and the infinities into null.
    text = json.dumps(head | ({"id": request.id} if request.id else {}), separators=(",", ":"))
    return b"".join([text.encode(), *parts]), len(text) if parts else None


def to_binary(values: np.ndarray) -> bytes:
    if values.dtype.kind != "O":
        return values.tobytes()
    return b"".join(_LENGTH.pack(len(each)) + each for each in map(str.encode, values.flat))


def invalid(name: str, problem: str) -> Refusal:
    return Refusal("invalid_tensor", f"The tensor {quoted(name)} {problem}.")


def _malformed(problem: str) -> Refusal:
    return Refusal("malformed_body", f"{problem}.")


def _too_much_for_json(what: str) -> Refusal:
    return Refusal(
        "body_too_large",
        f"The {what} has over {_MAX_JSON_VALUES:,} values in JSON. Use the binary extension.",
    )
