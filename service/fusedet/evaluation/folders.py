"""Finds the files of datasets, which often come from systems that ignore letter case."""

import os
from collections.abc import Iterable
from pathlib import Path

from fusedet.core.errors import FusedetError


def entries(folder: Path) -> list[Path]:
    """Lists a folder in order, without hidden files. Empty if the path is not a folder."""
    try:
        names = os.listdir(folder) if os.path.isdir(folder) else []
    except OSError as error:
        raise FusedetError(f"Cannot list {folder}: {error.strerror}. Make it readable.") from None
    return [folder / name for name in sorted(names) if not name.startswith(".")]


def with_suffix(folder: Path, *suffixes: str) -> list[Path]:
    return [each for each in entries(folder) if each.suffix.lower() in suffixes]


def child(folder: Path, name: str) -> Path:
    """Finds `name` in a folder, ignoring letter case. The returned path may not exist."""
    if os.path.exists(folder / name):
        return folder / name
    return next((e for e in entries(folder) if e.name.lower() == name.lower()), folder / name)


class FileIndex:
    """Finds files whatever the case of their suffixes, and lists each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, str]] = {}

    def first(self, paths: Iterable[Path]) -> Path | None:
        for path in paths:
            if os.path.isfile(path):
                return path
            if (folder := path.parent) not in self._folders:
                self._folders[folder] = {_key(each): each.name for each in entries(folder)}
            if name := self._folders[folder].get(_key(path)):
                return folder / name
        return None


def _key(path: Path) -> str:
    return path.stem + path.suffix.lower()


def as_path(text: str) -> Path:
    """Parses a path from a dataset's file, which may have been written on Windows."""
    return Path(text.strip().replace("\\", "/"))
