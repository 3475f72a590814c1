"""The supervisor's handles on its child processes. A handle outlives its process's restarts."""

import os
import time
import weakref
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
            own = theirs.fileno()
            # NumPy's BLAS is unused here, and would start a thread for each core.
            variables = {"OPENBLAS_NUM_THREADS": "1", **variables}
            self.process = start_child(
                function, own, *arguments, descriptors=[own, *descriptors], variables=variables
            )
        self.control = ControlSocket(ours)
        self.running, self.reason, self.healthy_until = True, "", time.monotonic()


class FeedingChild(Child):
    """A process that sends jobs through an arena, to the inference process of each of `gpus`."""

    _main: str
    _variables: Mapping[str, str] = {}

    def __init__(
        self, gpus: Sequence[int], table: int, slot: int, settings: ServerSettings, *others: object
    ) -> None:
        super().__init__()
        self.gpus, self._table, self._arguments = gpus, table, (slot, settings, *others)
        self._arena_bytes = settings.shared_memory_mb << 20

    @property
    def is_connected(self) -> bool:
        return self.ready and self.channels == len(self.gpus)

    def start(self) -> None:
        self.channels = self.generation = self.earlier_work = 0  # as `Generations.status` says
        # A new arena, since batches may still be reading the last one.
        self.arena = create_shared_memory(self._arena_bytes, _USE_LESS)
        shared = [self.arena, self._table]
        self._start(
            self._main, *shared, *self._arguments, descriptors=shared, variables=self._variables
        )

    def stop(self) -> int:
        os.close(self.arena)
        return super().stop()


class HttpChild(FeedingChild):
    role, _main = "http", "fusedet.server.http_process:main"


class StreamChild(FeedingChild):
    role, _main = "stream", "fusedet.server.stream_process:main"

    def __init__(
        self, gpu: int, gpu_name: str | None, table: int, slot: int, settings: ServerSettings
    ) -> None:
        super().__init__([gpu], table, slot, settings)
        self._variables = {
            **_only_gpu(gpu_name),  # It must decode where its frames are read.
            # Or glibc would give each thread a heap, and each would keep the frames it once held.
            "MALLOC_ARENA_MAX": "2",
        }
        self.streams: list[StreamConfig] = []


class KeptFile:
    """What a process compiled for one model. It is closed once no process may need it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)


class InferenceChild(Child):
    role = "inference"

    def __init__(
        self, options: LoadOptions, gpu: str | None, kept: dict[str, KeptFile], *others: object
    ) -> None:
        super().__init__()
        self._options, self._gpu, self.kept, self._others = options, gpu, kept, others

    def start(self) -> None:
        self.loading = ""  # the model that it is loading
        kept = {name: file.descriptor for name, file in self.kept.items()}
        self._start(
            "fusedet.server.inference_process:main",
            *(self._options, self._gpu is not None, kept, *self._others),
            descriptors=list(kept.values()),
            variables=_only_gpu(self._gpu),
        )


def _only_gpu(name: str | None) -> Mapping[str, str]:
    return {} if name is None else {"CUDA_VISIBLE_DEVICES": name}
