"""File helpers: reads with clear errors, atomic writes and build locks."""

import errno
import hashlib
import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from fusedet.core.errors import ModelError

_log = logging.getLogger(__name__)
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    return Path(os.environ.get("FUSEDET_CACHE_DIR") or platformdirs.user_cache_path("fusedet"))


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check its path.") from error
    return digest.hexdigest()


def read_bytes(path: Path, max_bytes: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(max_bytes)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}. Check its path.") from error


def read_text(path: Path) -> str:
    """Reads UTF-8, or UTF-16 with a byte order mark, as Windows tools write it."""
    data = read_bytes(path)
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise ModelError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Makes the folder, and explains any failure to write in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        full = error.errno in NO_SPACE
        fix = "Free some space there" if full else "Make it writable, or choose another folder"
        raise ModelError(f"Cannot write to {folder}: {error.strerror}. {fix}.") from error


@contextmanager
def build_lock(folder: Path) -> Iterator[None]:
    """Locks the folder against other builds. The lock is released if its process dies."""
    from filelock import FileLock, Timeout  # slow to load, and only builds need it

    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    with writing_to(folder.parent):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            _log.info("Waiting for another process that is building %s", folder)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


def nearest_existing(path: Path) -> Path:
    """The path, or else the folder in which the missing part of it would be made."""
    return next(filter(Path.exists, (path, *path.parents)))


def require_writable(folder: Path) -> None:
    with writing_to(folder):
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def writing_atomically(path: Path) -> Iterator[BinaryIO]:
    path = path.resolve()  # so that a symlink's target is replaced, not the symlink
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    with writing_to(path.parent):
        try:
            with partial.open("wb", 1 << 20) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with writing_atomically(path) as file:
        file.write(data)
