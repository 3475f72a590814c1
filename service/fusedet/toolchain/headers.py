"""Finds TensorRT's C++ headers, which no Python package has."""

import hashlib
import io
import logging
import os
import re
import sys
from pathlib import Path, PurePosixPath

from fusedet.core.errors import DownloadError, FusedetError
from fusedet.ops.library import shares_plugin_interface
from fusedet.repository.files import cache_folder, read_text, write_atomically
from fusedet.repository.transfers import fetch_url

if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

_log = logging.getLogger(__name__)
_SYSTEM_FOLDERS = (
    "/usr/include/x86_64-linux-gnu",
    "/usr/include/aarch64-linux-gnu",
    "/usr/include",
    "/usr/local/include",
    "/usr/local/tensorrt/include",
)
# The headers are the same for every processor and CUDA version.
_REPOSITORY = "https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64"
_PACKAGE = "libnvinfer-headers-dev_10.16.1.11-1+cuda13.2_amd64.deb"
_PACKAGE_MAJOR, _PACKAGE_BYTES = 10, 121_306
_PACKAGE_SHA256 = "8447e3fc65f46bf28907c7d03c39f3fa86ef2bf6ec46afb848ea6533fb7fcd65"
_VERSION_HEADER = "NvInferVersion.h"
_SET_ROOT = "Set TensorRT_ROOT to a folder with TensorRT's include/"


def find_headers(root: Path | None, tensorrt_major: int | None) -> Path:
    """Finds headers that suit `tensorrt_major`: in `root`, on the system, or by download."""

    def fits(major: int) -> bool:
        return tensorrt_major is None or shares_plugin_interface(major, tensorrt_major)

    if root:
        folder = next(filter(_has_headers, (root / "include", root)), None)
        if not folder:
            raise FusedetError(f"{root} has no include/NvInferRuntime.h. Correct TensorRT_ROOT.")
        if fits(major := headers_major(folder)):
            return folder
        _log.warning(
            "Ignoring TensorRT_ROOT: it has TensorRT %s's headers, and %s is installed.",
            major,
            tensorrt_major,
        )
    for folder in filter(_has_headers, map(Path, _SYSTEM_FOLDERS)):
        if fits(headers_major(folder)):
            return folder
    if not fits(_PACKAGE_MAJOR):
        raise FusedetError(f"TensorRT {tensorrt_major}'s headers were not found. {_SET_ROOT}.")
    return _download()


def headers_major(folder: Path) -> int:
    """The major version of TensorRT that the headers in `folder` belong to."""
    text = read_text(folder / _VERSION_HEADER)
    if not (found := re.search(r"#define (?:TRT_MAJOR_ENTERPRISE|NV_TENSORRT_MAJOR) +(\d+)", text)):
        raise FusedetError(f"{folder / _VERSION_HEADER} names no version. {_SET_ROOT}.")
    return int(found[1])


def _has_headers(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("NvInferRuntime.h", _VERSION_HEADER))


def _download() -> Path:
    folder = cache_folder() / f"headers/{_PACKAGE_SHA256[:12]}/include"
    if _has_headers(folder):
        return folder
    url = f"{(os.environ.get('FUSEDET_HEADERS_URL') or _REPOSITORY).rstrip('/')}/{_PACKAGE}"
    fix = f"{_SET_ROOT}, or FUSEDET_HEADERS_URL to a mirror."
    _log.info("Downloading TensorRT's headers from %s", url)
    package = fetch_url(url, _PACKAGE_BYTES, fix)
    if hashlib.sha256(package).hexdigest() != _PACKAGE_SHA256:
        raise DownloadError(f"{url} is not NVIDIA's package: its SHA-256 differs. {fix}")
    headers = _headers_in(package)
    # The version header is written last, so that its presence marks a complete folder.
    for name in sorted(headers, key=_VERSION_HEADER.__eq__):
        write_atomically(folder / name, headers[name])
    return folder


def _headers_in(package: bytes) -> dict[str, bytes]:
    """Extracts headers from a deb, an `ar` archive: 8 bytes, then members with 60-byte headers."""
    offset = 8
    while not package.startswith(b"data.tar", offset):
        size = int(package[offset + 48 : offset + 58])
        offset += 60 + size + size % 2
    data = package[offset + 60 :][: int(package[offset + 48 : offset + 58])]
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {
            name: file.read()
            for member in archive
            if re.fullmatch(r"Nv\w+\.h", name := PurePosixPath(member.name).name)
            and (file := archive.extractfile(member))
        }
