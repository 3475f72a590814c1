"""Exports an Ultralytics checkpoint to ONNX, once, with the user's own Ultralytics."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from fusedet.core.errors import ModelError
from fusedet.repository.files import build_lock, cache_folder, sha256_of, writing_to

_log = logging.getLogger(__name__)
# Dynamic, so that --imgsz and rect work. fusedet simplifies the graph itself.
_EXPORT = "export", "model=model.pt", "format=onnx", "dynamic=True", "simplify=False"
_SEARCHED_BYTES = 1 << 16
Export = Callable[[Path], Path]  # like `as_onnx`


def as_onnx(path: Path) -> Path:
    """A checkpoint's export, or any other file as it is."""
    return _exported(path) if _is_checkpoint(path) else path


def _is_checkpoint(path: Path) -> bool:
    """Whether Ultralytics saved this file. It is not unpickled, since that would run its code."""
    if path.suffix.lower() != ".pt":
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(each for each in archive.namelist() if each.endswith("/data.pkl"))
            with archive.open(name) as pickle:
                return b"ultralytics.nn." in pickle.read(_SEARCHED_BYTES)
    except (OSError, zipfile.BadZipFile, StopIteration):  # Whatever reads it next says why.
        return False


def _exported(checkpoint: Path) -> Path:
    """The checkpoint's ONNX file in the cache."""
    folder = cache_folder() / "exports" / sha256_of(checkpoint)[:12]
    if not (path := folder / f"{checkpoint.stem}.onnx").exists():
        with build_lock(folder), writing_to(folder):
            if not path.exists():
                _export(checkpoint, path)
    return path


def _export(checkpoint: Path, output: Path) -> None:
    places = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if not (yolo := shutil.which("yolo", path=places)):
        raise ModelError(
            f"{checkpoint} is an Ultralytics checkpoint, and there is no `yolo` command to export "
            "it with. Run `pip install ultralytics`, or run `yolo export model=MODEL.pt "
            "format=onnx` where you trained it, and give the ONNX file."
        )
    _log.info("Exporting %s with %s", checkpoint, yolo)
    # In a folder of its own, or Ultralytics would write over an ONNX file beside the checkpoint.
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        shutil.copyfile(checkpoint, Path(scratch, "model.pt"))
        done = subprocess.run(
            [os.path.abspath(yolo), *_EXPORT],
            cwd=scratch,
            env=os.environ | {"YOLO_AUTOINSTALL": "false"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode or not (made := Path(scratch, "model.onnx")).exists():
            last_line = done.stdout.strip().rpartition("\n")[2]
            raise ModelError(
                f"Ultralytics cannot export {checkpoint}: {last_line} Export it where you trained "
                "it, and give the ONNX file."
            )
        made.replace(output)
