"""Models that can be asked for by name."""

import hashlib
import http.client
import logging
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from fusedet.errors import ModelError
from fusedet.repository.files import cache_folder, sha256_of, write_atomically

_log = logging.getLogger(__name__)
_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


@dataclass(frozen=True)
class Published:
    size: int
    sha256: str


PUBLISHED = {
    "yolo11n": Published(
        10_930_182, "634279b40c07c6391472c51ad45b81ebc48706a9a1fe72dd3396322acd0c053b"
    ),
}


def download(name: str) -> Path:
    """Downloads once, to the cache."""
    expected, path = PUBLISHED[name], cache_folder() / "downloads" / f"{name}.onnx"
    if path.exists() and sha256_of(path) == expected.sha256:
        return path
    url = f"{os.environ.get('FUSEDET_DOWNLOAD_URL', _RELEASE).rstrip('/')}/{path.name}"
    fix = "Pass a file instead: `fusedet serve --model FILE.onnx`, or `make serve MODEL=FILE.onnx`."
    _log.info("Downloading %s. These weights are Ultralytics', under AGPL-3.0.", url)
    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            data = reply.read(expected.size + 1)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ModelError(f"Cannot download {url} ({error}). {fix}") from error
    if hashlib.sha256(data).hexdigest() != expected.sha256:
        raise ModelError(f"{url} is not the published {name}: its SHA-256 differs. {fix}")
    write_atomically(path, data)
    return path
