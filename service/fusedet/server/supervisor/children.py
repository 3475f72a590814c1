"""The supervisor's handles on its child processes. A handle outlives its process's restarts."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from fusedet.core.processes import start_child
from fusedet.ipc.arena import create_shared_memory
from fusedet.ipc.control import ControlSocket, control_pair
from fusedet.loader.options import LoadOptions
from fusedet.server.settings import ServerSettings
from fusedet.streams.config import StreamConfig

_USE_LESS = "Lower --shared-memory-mb or --http-processes, or give fusedet more memory."


class Child:
    role: Literal["http", "inference", "stream"]

    def __init__(self) -> None:
        self.ready = self.running = False
        self.failed_starts = 0
        self.reason = ""  # why it ended, if that is known

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> int:
        """Returns its exit status."""
        self.process.kill()
        self.control.close()
        self.ready = self.running = False
        return self.process.wait()

    def _start(
        self,
        function: str,
        *arguments: object,
        descriptors: Sequence[int] = (),
        variables: Mapping[str, str],
    ) -> None:
        ours, theirs = control_pair()
        with theirs:
            passed = [theirs.fileno(), *descriptors]
            # NumPy's BLAS is unused here, and would start a thread for each core.
            variables = {"OPENBLAS_NUM_THREADS": "1", **variables}
            self.process = start_child(
                function, *passed, *arguments, descriptors=passed, variables=variables
            )
        self.control = ControlSocket(ours)
        self.running, self.reason, self.healthy_until = True, "", time.monotonic()


class FeedingChild(Child):
    """A process that sends jobs through an arena, to each of the inference processes in `feeds`."""

    _main: str

    def __init__(
        self,
        feeds: Sequence["InferenceChild"],
        table: int,
        slot: int,
        settings: ServerSettings,
        *arguments: object,
    ) -> None:
        super().__init__()
        self.feeds, self.channels = feeds, 0
        self._table, self._arguments = table, (slot, settings, *arguments)
        self._arena_bytes = settings.shared_memory_mb << 20

    @property
    def is_connected(self) -> bool:
        return self.ready and self.channels == len(self.feeds)

    def start(self) -> None:
        # A new arena, since batches may still be reading the last one.
        self.arena, self.channels = create_shared_memory(self._arena_bytes, _USE_LESS), 0
        shared = [self.arena, self._table]
        self._start(self._main, *self._arguments, descriptors=shared, variables={})

    def stop(self) -> int:
        os.close(self.arena)
        return super().stop()


class HttpChild(FeedingChild):
    role, _main = "http", "fusedet.server.http_process:main"


class StreamChild(FeedingChild):
    role, _main = "stream", "fusedet.server.stream_process:main"

    def __init__(
        self,
        gpu: "InferenceChild",
        table: int,
        slot: int,
        settings: ServerSettings,
        models: list[str],
    ) -> None:
        self.streams: list[StreamConfig] = []  # Each start passes on what it holds by then.
        super().__init__([gpu], table, slot, settings, models, self.streams)


class InferenceChild(Child):
    role = "inference"

    def __init__(self, options: LoadOptions, gpu: str | None) -> None:
        super().__init__()
        self._options, self._gpu = options, gpu

    def start(self) -> None:
        variables = {} if self._gpu is None else {"CUDA_VISIBLE_DEVICES": self._gpu}
        on_gpu = self._gpu is not None
        self._start(
            "fusedet.server.inference_process:main", self._options, on_gpu, variables=variables
        )
