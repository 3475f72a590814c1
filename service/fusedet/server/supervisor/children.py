"""One of the supervisor's child processes, through its restarts."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Literal

from fusedet.core.processes import start_child
from fusedet.ipc.arena import create_shared_memory
from fusedet.ipc.control import ControlSocket, control_pair
from fusedet.loader.devices import VisibleGpu
from fusedet.loader.options import LoadOptions
from fusedet.server.settings import ServerSettings


class Child:
    role: Literal["http", "inference"]

    def __init__(self) -> None:
        self.ready = self.running = False
        self.failed_starts = 0
        self.reason = ""  # for its end, where that is known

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


class HttpChild(Child):
    role = "http"

    def __init__(
        self,
        slot: int,
        settings: ServerSettings,
        table: int,
        models: list[str],
        gpus: list[VisibleGpu],
    ) -> None:
        super().__init__()
        self._table, self._arguments = table, (slot, settings, models, gpus)
        self._arena_bytes, self.links = settings.shared_memory_mb << 20, 0

    def start(self) -> None:
        # A new arena, since batches may still be reading the last one.
        self.arena, self.links = create_shared_memory(self._arena_bytes), 0
        shared = [self.arena, self._table]
        self._start(
            "fusedet.server.http_process:main", *self._arguments, descriptors=shared, variables={}
        )

    def stop(self) -> int:
        os.close(self.arena)
        return super().stop()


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
