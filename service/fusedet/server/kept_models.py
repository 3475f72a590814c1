"""Keeps what an inference process compiled, so that later ones need none of the model's files.

The supervisor holds each model's file open. The file has no name, so it cannot be left behind.
"""

import logging
import mmap
import os
import pickle
import tempfile
from collections.abc import Mapping

from fusedet.ipc.control import ControlSocket
from fusedet.loader.options import Compiled, Store

_log = logging.getLogger(__name__)


class KeptModels(Store):
    def __init__(self, control: ControlSocket, descriptors: Mapping[str, int]) -> None:
        self._control, self._descriptors = control, dict(descriptors)

    def begin(self, name: str) -> list[list[Compiled]] | None:
        self._control.send("loading", name=name)  # so that even a crash is blamed on that model
        if (descriptor := self._descriptors.pop(name, None)) is None:
            return None
        with open(descriptor, "rb"), mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as data:
            compiled: list[list[Compiled]] = pickle.loads(data)
        return compiled

    def keep(self, name: str, compiled: list[list[Compiled]]) -> None:
        try:
            with tempfile.TemporaryFile() as file:
                pickle.dump(compiled, file)
                file.flush()
                self._control.send("kept", [os.dup(file.fileno())], name=name)
        except OSError as error:
            _log.warning(
                "No copy of %s can be kept (%s), so leave its files as they are while it is "
                "served. Set TMPDIR to a writable folder with room for it.",
                name,
                error.strerror,
            )
