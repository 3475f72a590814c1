"""Named tensors as bytes: the form in which they travel to a worker and back."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
import orjson

from fusedet.core.errors import Refusal

Tensors = Mapping[str, np.ndarray]
Parts = list[bytes | memoryview]
_LENGTH, _ALIGNMENT = struct.Struct("<I"), 16


def pack_tensors(tensors: Tensors) -> Parts:
    """The length of a JSON list of names, types and shapes; that list; then each one's values."""
    parts = _head([(name, each.dtype.name, each.shape) for name, each in tensors.items()])
    for each in tensors.values():
        values = np.ascontiguousarray(each).reshape(-1).view(np.uint8)
        parts += [values.data, bytes(-values.size % _ALIGNMENT)]
    return parts


def pack_refusal(refusal: Refusal) -> Parts:
    """Takes the place of outputs that could not be computed."""
    return _head({"code": refusal.code, "message": str(refusal)})


def _head(content: object) -> Parts:
    text = orjson.dumps(content)
    text += b" " * (-(len(text) + _LENGTH.size) % _ALIGNMENT)
    return [_LENGTH.pack(len(text)), text]


def unpack_tensors(data: memoryview) -> dict[str, np.ndarray]:
    """Views of `data`. Raises the refusal that a reply holds in place of tensors."""
    at = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    listed = orjson.loads(data[_LENGTH.size : at])
    tensors: dict[str, np.ndarray] = {}
    if isinstance(listed, dict):
        raise Refusal(**listed)
    for name, dtype, shape in listed:
        tensors[name] = np.ndarray(shape, dtype, data, at)
        at += (size := tensors[name].nbytes) + -size % _ALIGNMENT
    return tensors


def join_rows(parts: Sequence[Tensors]) -> Tensors:
    """Concatenates the tensors of each name along their first axis."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
