"""Downloads the published models that users can ask for by name."""

import hashlib
import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from fusedet.core.errors import DownloadError
from fusedet.repository.files import cache_folder, sha256_of, write_atomically
from fusedet.repository.transfers import fetch_from_hub, fetch_url
from fusedet.spec.options import Architecture

_log = logging.getLogger(__name__)
_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"
DETR = "detr-resnet-50"


@dataclass(frozen=True)
class PublishedModel:
    size: int
    sha256: str
    hub: str | None = None  # its Hugging Face repository, or None for an Ultralytics ONNX file
    arch: Architecture | None = None


PUBLISHED = {
    "yolo11n": PublishedModel(
        10_930_182, "634279b40c07c6391472c51ad45b81ebc48706a9a1fe72dd3396322acd0c053b"
    ),
    DETR: PublishedModel(
        166_587_896,
        "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        "facebook/detr-resnet-50",
        "detr",
    ),
    "resnet18": PublishedModel(
        46_807_446,
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        "timm/resnet18.a1_in1k",
        "resnet18",
    ),
}
# timm's repositories do not name their classes.
_IMAGENET_NAMES = "microsoft/resnet-50"


def download(name: str) -> Path:
    """Returns the path of a published model, which is downloaded unless it is in the cache."""
    expected = PUBLISHED[name]
    path = cache_folder() / "downloads" / f"{name}.{'safetensors' if expected.hub else 'onnx'}"
    if path.exists() and sha256_of(path) == expected.sha256:
        return path
    if expected.hub:
        origin, fix = (
            expected.hub,
            f"Give a file of weights as the model instead, with --arch {expected.arch}.",
        )
        data = fetch_from_hub(origin, "model.safetensors", fix, expected.size)
    else:
        origin = f"{os.environ.get('FUSEDET_DOWNLOAD_URL', _RELEASE).rstrip('/')}/{path.name}"
        fix = (
            "Pass a file instead (--model FILE.onnx, or `make serve MODEL=FILE.onnx`), name a "
            f"mirror in FUSEDET_DOWNLOAD_URL, or use {DETR}, which comes from Hugging Face."
        )
        _log.info("Downloading %s. These weights are Ultralytics', under AGPL-3.0.", origin)
        data = fetch_url(origin, expected.size, fix)
    if hashlib.sha256(data).hexdigest() != expected.sha256:
        raise DownloadError(f"{origin} is not the published {name}: its SHA-256 differs. {fix}")
    write_atomically(path, data)
    return path


def download_config(name: str) -> Path:
    """The config.json of a model on the hub."""
    path, hub = cache_folder() / f"downloads/{name}.json", PUBLISHED[name].hub
    assert hub
    if not path.exists():
        fix = "Give a folder with the model's files as the model instead."
        write_atomically(path, fetch_from_hub(hub, "config.json", fix))
    return path


def download_imagenet_labels() -> Path:
    path = cache_folder() / "downloads/imagenet.txt"
    if not path.exists():
        config = fetch_from_hub(_IMAGENET_NAMES, "config.json", "Give a file of labels instead.")
        names = json.loads(config)["id2label"]
        # Each is a list of synonyms.
        lines = [names[str(index)].partition(",")[0] for index in range(len(names))]
        write_atomically(path, "\n".join([*lines, ""]).encode())
    return path
