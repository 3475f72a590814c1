"""Models that can be asked for by name."""

import hashlib
import http.client
import json
import logging
import os
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from fusedet.contract import Architecture
from fusedet.errors import ModelError
from fusedet.repository.files import cache_folder, sha256_of, write_atomically

_log = logging.getLogger(__name__)
_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


@dataclass(frozen=True)
class Published:
    size: int
    sha256: str
    hub: str | None = None  # its repository on Hugging Face; or else it is Ultralytics' ONNX file
    arch: Architecture | None = None


PUBLISHED = {
    "yolo11n": Published(
        10_930_182, "634279b40c07c6391472c51ad45b81ebc48706a9a1fe72dd3396322acd0c053b"
    ),
    "resnet18": Published(
        46_807_446,
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        "timm/resnet18.a1_in1k",
        "resnet18",
    ),
}
# timm's repositories do not name their classes.
_IMAGENET_NAMES = "microsoft/resnet-50"


def download(name: str) -> Path:
    """Downloads once, to the cache."""
    expected = PUBLISHED[name]
    path = cache_folder() / "downloads" / f"{name}.{'safetensors' if expected.hub else 'onnx'}"
    if path.exists() and sha256_of(path) == expected.sha256:
        return path
    if expected.hub:
        origin, fix = expected.hub, f"Pass a file instead: --model FILE --arch {expected.arch}."
        data = _from_hub(origin, "model.safetensors", fix)
    else:
        origin = f"{os.environ.get('FUSEDET_DOWNLOAD_URL', _RELEASE).rstrip('/')}/{path.name}"
        fix = "Pass a file instead: `fusedet serve --model FILE.onnx`, or "
        fix += "`make serve MODEL=FILE.onnx`."
        data = _from_release(origin, expected.size, fix)
    if hashlib.sha256(data).hexdigest() != expected.sha256:
        raise ModelError(f"{origin} is not the published {name}: its SHA-256 differs. {fix}")
    write_atomically(path, data)
    return path


def download_imagenet_labels() -> Path:
    path = cache_folder() / "downloads/imagenet.txt"
    if not path.exists():
        config = _from_hub(_IMAGENET_NAMES, "config.json", "Give a file of labels instead.")
        names = json.loads(config)["id2label"]
        # Each is a list of synonyms.
        lines = [names[str(index)].partition(",")[0] for index in range(len(names))]
        write_atomically(path, "\n".join([*lines, ""]).encode())
    return path


def _from_release(url: str, size: int, fix: str) -> bytes:
    _log.info("Downloading %s. These weights are Ultralytics', under AGPL-3.0.", url)
    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            return reply.read(size + 1)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ModelError(f"Cannot download {url} ({error}). {fix}") from error


def _from_hub(repository: str, file: str, fix: str) -> bytes:
    from huggingface_hub import hf_hub_download

    _log.info("Downloading %s of %s from Hugging Face.", file, repository)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return Path(hf_hub_download(repository, file, cache_dir=folder)).read_bytes()
    except Exception as error:  # Its errors are those of whichever HTTP client it uses.
        raise ModelError(f"Cannot download {file} of {repository} ({error}). {fix}") from error
