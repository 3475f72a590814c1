"""Opens an ONNX file, or says what the file is instead."""

import ast
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from fusedet.core.errors import ModelError
from fusedet.repository.sources import load_external_weights
from fusedet.repository.weights import is_weights_file

EXPORT_HINT = "yolo export model=MODEL.pt format=onnx"


def load_model(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.opset_import):
        raise ModelError(f"{path} {_identify(path)}")
    load_external_weights(model, path)
    return model


def is_dynamically_quantised(model: onnx.ModelProto) -> bool:
    return any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)


def is_plan(start: bytes) -> bool:
    """Whether a file's first bytes are a plan's. Ultralytics puts a length and JSON first."""
    return start.startswith((b"ptrt", b"ftrt")) or start[4:6] == b'{"'


def _identify(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        return "is empty. Export or download the model again."
    if is_weights_file(start):
        return (
            "holds weights but no graph. Name their network, as in --arch resnet18, or give the "
            "folder that also has their config.json."
        )
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model. Run `git lfs pull` to get the real file."
    if start.startswith((b"PK\x03\x04", b"\x80\x02")):
        return f"is a PyTorch checkpoint, not ONNX. Export it first: {EXPORT_HINT}"
    if is_plan(start):
        return "is a TensorRT engine. Give the ONNX file instead: fusedet builds its own engines."
    if start.lstrip().startswith(b"<"):
        return "is a web page, not a model. Download the raw file."
    return "is not an ONNX model, or is cut short. Export or download it again."


def metadata_value(model: onnx.ModelProto, key: str) -> Any:
    """Reads a metadata entry. Ultralytics stores most as Python literals, and some as text."""
    for entry in model.metadata_props:
        if entry.key == key:
            try:
                return ast.literal_eval(entry.value)
            except (ValueError, SyntaxError, RecursionError, MemoryError):
                return entry.value
    return None
