"""Serialises attributes in the format that plugins/include/fusedet/attributes.h uses in plans."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

_INTS, _FLOATS, _TEXT = range(3)


def serialize(attributes: Mapping[str, Any]) -> bytes:
    fields = []
    for name, value in attributes.items():
        if isinstance(value, str | bytes):
            kind, data = _TEXT, value.encode() if isinstance(value, str) else value
        elif np.asarray(value).dtype.kind == "f":
            kind, data = _FLOATS, np.asarray(value, "f4").tobytes()
        else:
            kind, data = _INTS, np.asarray(value, "i4").tobytes()
        fields += [name.encode(), struct.pack("<i", kind), data]
    return b"".join(struct.pack("<Q", len(field)) + field for field in fields)


def deserialize(stored: bytes) -> dict[str, str | np.ndarray]:
    fields, offset = [], 0
    while offset < len(stored):
        (size,) = struct.unpack_from("<Q", stored, offset)
        fields.append(stored[offset + 8 : (offset := offset + 8 + size)])
    return {
        name.decode(): data.decode(errors="replace")
        if kind[0] == _TEXT
        else np.frombuffer(data, "f4" if kind[0] == _FLOATS else "i4")
        for name, kind, data in zip(fields[::3], fields[1::3], fields[2::3], strict=True)
    }
