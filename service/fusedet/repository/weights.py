"""Reads named weights that have no graph: .wts, safetensors and PyTorch checkpoints.

A .wts file's first line is the number of tensors. Each further line is a name, a count, and that
many big-endian float32 values, as 8 hex digits each.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fusedet.core.errors import ModelError
from fusedet.repository.files import read_bytes, read_text, write_atomically

_WTS_START = re.compile(rb"(\xef\xbb\xbf)?\s*\d+\s*[\r\n]")
_VALUE, _COUNT = re.compile(r"[0-9a-fA-F]{8}"), re.compile(r"[0-9]{1,18}")
_REWRITE_HINT = "Write the file again, with `fusedet wts`"


@dataclass
class Weights:
    path: Path
    tensors: dict[str, np.ndarray]
    lines: dict[str, int] = field(default_factory=dict)  # each tensor's line in a .wts file
    _taken: list[str] = field(default_factory=list)

    def take(self, name: str, *shape: int) -> np.ndarray:
        """Returns a tensor in `shape`, and marks it as used. A size of -1 is inferred."""
        if name not in self.tensors:
            after = f" after {self._location(self._taken[-1])}" if self._taken else " at its start"
            raise ModelError(
                f"{self.path} has no tensor {name}, which the network needs{after}. "
                "Check --arch, and that the file has the whole state dict."
            )
        values = self.tensors[name]
        if -1 not in shape and values.size != math.prod(shape):
            raise ModelError(
                f"{self.path}: {self._location(name)} has {values.size} values, and the network "
                f"needs {math.prod(shape)}, for the shape {list(shape)}. Check --arch."
            )
        self._taken.append(name)
        return values.reshape(shape).astype(np.float32)

    def require_all_taken(self, arch: str) -> None:
        """Raises if the file has a tensor that the architecture did not use."""
        for name in self.tensors:
            if name not in self._taken and not name.endswith("num_batches_tracked"):
                raise ModelError(
                    f"{self.path}: {self._location(name)} is not part of {arch}. Check --arch."
                )

    def _location(self, name: str) -> str:
        return f"{name} (line {self.lines[name]})" if self.lines else name


def is_weights_file(start: bytes) -> bool:
    """Whether a file that begins with `start` is safetensors or .wts, and so has no graph."""
    return _is_safetensors(start) or bool(_WTS_START.match(start))


def _is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"


def read_weights(path: Path) -> Weights:
    """Reads a file of weights, whose format is detected from its content."""
    start = read_bytes(path, 64)
    if _is_safetensors(start):
        return Weights(path, _read_safetensors(path))
    if start.startswith((b"PK\x03\x04", b"\x80\x02")):
        return Weights(path, _read_checkpoint(path))
    if not start.startswith((b"\xff\xfe", b"\xfe\xff")) and not _WTS_START.match(start):
        raise ModelError(
            f"{path} is not safetensors or a PyTorch state dict, and its line 1 is not a .wts "
            "file's number of tensors. For an ONNX file, leave out --arch."
        )
    return _read_wts(path)


def read_wts(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Each tensor of a .wts file, as flat float32: the format has no shapes."""
    return _read_wts(Path(path)).tensors


def write_wts(state_dict: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Writes PyTorch tensors or NumPy arrays as a .wts file, in float32."""
    lines = [str(len(state_dict))]
    for name, tensor in state_dict.items():
        if name.split() != [name]:
            raise ModelError(f"A .wts file cannot hold the name {name!r}. Remove its spaces.")
        values = _as_array(tensor).astype(">f4")
        lines.append(f"{name} {values.size} {values.tobytes().hex(' ', 4)}".rstrip())
    write_atomically(Path(path), "\n".join([*lines, ""]).encode())


def _as_array(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().cpu().float() if hasattr(tensor, "detach") else tensor)


def _read_wts(path: Path) -> Weights:
    lines = [each for each in enumerate(read_text(path).split("\n"), 1) if each[1].strip()]
    weights, (first, declared) = Weights(path, {}), lines[0] if lines else (1, "")
    for number, line in lines[1:]:
        try:
            name, values = _parse_line(line)
            if name in weights.lines:
                raise ValueError(f"{name} is also on line {weights.lines[name]}")
        except ValueError as error:
            raise ModelError(f"{path}, line {number}: {error}. {_REWRITE_HINT}.") from None
        weights.tensors[name], weights.lines[name] = values, number
    if declared.strip() != str(len(weights.tensors)):
        raise ModelError(
            f"{path}, line {first}: it says {declared.strip()[:20]!r} tensors, but "
            f"{len(weights.tensors)} follow. {_REWRITE_HINT}."
        )
    return weights


def _parse_line(line: str) -> tuple[str, np.ndarray]:
    name, *words = line.split()
    if not words or not _COUNT.fullmatch(words[0]):
        raise ValueError(f"{name[:80]} has no count after it")
    count, digits = int(words[0]), words[1:]
    if len(digits) != count:
        raise ValueError(f"{name} has the count {count}, but {len(digits)} values")
    try:
        if set(map(len, digits)) <= {8}:
            return name, np.frombuffer(bytes.fromhex("".join(digits)), ">f4").astype(np.float32)
    except ValueError:
        pass
    at = next(at for at, word in enumerate(digits) if not _VALUE.fullmatch(word))
    raise ValueError(f"value {at + 1} of {name} is {digits[at][:20]!r}, not 8 hex digits")


def tensor_shapes(path: Path) -> dict[str, list[int]]:
    """Reads the tensors' shapes from a safetensors file's header."""
    with _open_safetensors(path) as file:
        return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    with _open_safetensors(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


@contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError, TypeError, AttributeError) as error:  # NumPy has no bfloat16.
        raise ModelError(
            f"{path} cannot be read ({error}). Download it again, or save it again in float32 or "
            "float16."
        ) from error


def _read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise ModelError(
            f'Reading {path} needs PyTorch: pip install "fusedet[torch]". Or give safetensors.'
        ) from error
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        return {name: _as_array(each) for name, each in saved.get("state_dict", saved).items()}
    except Exception as error:  # torch.load raises errors of many types.
        raise ModelError(
            f"{path} is not a plain state dict. Save one: torch.save(model.state_dict(), FILE)"
        ) from error
