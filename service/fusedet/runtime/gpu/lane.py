"""An engine's working memory, which several workers use in turn."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fusedet.runtime.gpu.cuda import DeviceMemory, Event, Stream


class Lane:
    """Activation memory whose runs execute one at a time, in the order they were enqueued.

    If all workers ran inference at once, they would finish together, and then all decode while the
    engine is idle.
    """

    def __init__(self, activation_bytes: int) -> None:
        self.activations = DeviceMemory(activation_bytes)
        self._enqueuing, self._free = threading.Lock(), Event()

    @contextmanager
    def turn(self, stream: Stream) -> Iterator[None]:
        """What the block enqueues on `stream` starts once the lane's earlier runs have ended."""
        with self._enqueuing:
            stream.wait_for(self._free)
            try:
                yield
            finally:
                self._free.record(stream)
