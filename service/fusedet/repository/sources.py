"""Reads a model's file, together with the external weights that an ONNX file may have."""

import hashlib
import mmap
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fusedet.core.errors import ModelError
from fusedet.repository.files import read_bytes, sha256_of

if TYPE_CHECKING:
    import onnx

_EXTERNAL = b"\x0a\x08location"  # the protobuf encoding of the key that names a weights file
_MAX_BYTES = 2**31 - 1  # in one protobuf message


def source_sha256(path: Path) -> str:
    """Hashes a model with its external weights, so that new weights invalidate its plans."""
    joined = _with_external_weights(path)
    return sha256_of(path) if joined is None else hashlib.sha256(joined).hexdigest()


def source_bytes(path: Path) -> bytes:
    """The model as one self-contained file, whose hash is `source_sha256`."""
    return _with_external_weights(path) or read_bytes(path)


def load_external_weights(model: "onnx.ModelProto", path: Path) -> None:
    import onnx

    lengths = [
        (tensor, entry.value)
        for tensor in model.graph.initializer
        for entry in tensor.external_data
        if entry.key == "length"
    ]
    try:
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
        # Older versions of onnx do not detect a truncated weights file.
        if any(len(tensor.raw_data) < int(length) for tensor, length in lengths):
            raise ValueError("it is cut short")
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise ModelError(
            f"{path} keeps its weights in another file, which cannot be read ({error}). Copy "
            "that file, whole and under its own name, into the same folder."
        ) from error


def _with_external_weights(path: Path) -> bytes | None:
    """The model with its external weights embedded, or None if it has none.

    Most models have none, which is detected without importing onnx.
    """
    if not _mentions_external_data(path):
        return None
    import onnx
    from google.protobuf.message import DecodeError, EncodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        return None
    without_weights = model.SerializeToString()
    load_external_weights(model, path)
    with suppress(EncodeError, ValueError):
        if len(joined := model.SerializeToString()) <= _MAX_BYTES:
            return None if joined == without_weights else joined
    raise ModelError(f"{path} has over 2 GB of weights, which is the limit. Use a smaller model.")


def _mentions_external_data(path: Path) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return data.find(_EXTERNAL) >= 0
    except (OSError, ValueError):  # The next read of the file reports the error.
        return False
