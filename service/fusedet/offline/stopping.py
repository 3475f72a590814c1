"""Lets Ctrl-C and SIGTERM end a run between two results, and not in the middle of one."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_DUPLICATE_SECONDS = 1  # `timeout` and other wrappers deliver one signal twice.


class Stop:
    """Turns a signal into KeyboardInterrupt: at once, or if `deferred`, at the next checkpoint."""

    def __init__(self) -> None:
        self.signal = 0
        self.deferred = False
        self._since = 0.0

    def checkpoint(self) -> None:
        if self.signal:
            raise KeyboardInterrupt

    def _handle(self, number: int, _frame: object) -> None:
        if not self.signal:
            self.signal, self._since = number, time.monotonic()
            if not self.deferred:
                raise KeyboardInterrupt
        elif time.monotonic() - self._since > _DUPLICATE_SECONDS:  # A second signal stops at once.
            raise KeyboardInterrupt


@contextmanager
def stopping_on_signals() -> Iterator[Stop]:
    stop = Stop()
    before = {
        number: signal.signal(number, stop._handle)
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is not signal.SIG_IGN  # as in a script's background job
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
