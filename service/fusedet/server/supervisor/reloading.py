"""Takes requests to reload one at a time, and decides what each should serve."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from fusedet.core.errors import FusedetError, Refusal, quoted
from fusedet.server.supervisor.rollout import Rollout
from fusedet.server.supervisor.sources import Scan, Sources
from fusedet.server.supervisor.streams import StreamDirectory
from fusedet.streams.config import StreamConfig

_log = logging.getLogger(__name__)
_Read = TypeVar("_Read")


class Request(NamedTuple):
    name: str | None = None  # None stands for every model, the keys and the streams.
    unload: bool = False
    answer: Callable[[Refusal | None], None] = lambda _refusal: None


class _Files(NamedTuple):
    scan: Scan
    keys: tuple[str, ...] | None = None
    streams: list[StreamConfig] | None = None


class Reloader:
    def __init__(
        self, sources: Sources, rollout: Rollout, streams: StreamDirectory, keys: tuple[str, ...]
    ) -> None:
        self._sources, self._rollout, self._streams, self.keys = sources, rollout, streams, keys
        self._waiting, self._unloaded = deque[Request](), set[str]()
        self._active: Request | None = None
        self._reading: Future[_Files] | None = None
        self._new_streams: list[StreamConfig] | None = None

    def request(self, request: Request | None = None) -> None:
        """A signal handler or another thread may call it."""
        request = request or Request()
        if request.name is not None or request not in tuple(self._waiting):
            self._waiting.append(request)

    def step(self, has_switched: bool, publish: Callable[[], None]) -> None:
        """`has_switched` says that every process uses the current generation."""
        rollout = self._rollout
        if self._reading:
            if self._reading.done():
                reading, self._reading = self._reading, None
                self._apply(reading)
                publish()
        elif rollout.candidate or not has_switched:
            pass
        elif request := self._active:
            self._active = None
            if self._new_streams is not None:  # Now, since they may name the new models.
                self._streams.use(self._new_streams)
                self._new_streams = None
                publish()
            failure = rollout.failures.get(request.name or "")
            _log.info("The reload is done. Serving %s.", ", ".join(rollout.current.models))
            request.answer(Refusal("load_failed", failure) if failure else None)
        elif self._waiting and not rollout.retiring:  # so that a GPU holds two generations at most
            self._active, self._reading = self._waiting.popleft(), Future()
            # On a thread, since hashing large files would hold up new connections.
            arguments = self._active, self._reading
            threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def cancel(self) -> None:
        for request in filter(None, (self._active, *self._waiting)):
            request.answer(Refusal("not_ready", "fusedet is stopping."))

    def _read(self, request: Request, result: "Future[_Files]") -> None:
        try:
            sources, scan = self._sources, self._sources.read_models(is_first=False)
            if request.name is not None:
                return result.set_result(_Files(scan))
            keys = _or_none(sources.read_keys, "keys")
            streams = _or_none(lambda: sources.read_streams(scan.names), "streams")
            result.set_result(_Files(scan, keys, streams))
        except Exception as error:
            result.set_exception(error)

    def _apply(self, reading: "Future[_Files]") -> None:
        request = self._active
        assert request
        try:
            scan, keys, self._new_streams = reading.result()
            self.keys = keys or self.keys
            self._change_models(request, scan)
        except Exception as error:
            self._active = None
            if not isinstance(error, Refusal):
                _log.exception("A reload failed")
                error = Refusal("internal_error", "The reload failed. The log has the cause.")
            request.answer(error)

    def _change_models(self, request: Request, scan: Scan) -> None:
        rollout, name = self._rollout, request.name
        served = rollout.current.models
        if name is None:
            names, to_read = scan.names, {*scan.names, *rollout.failures}
        else:
            self._check(request, scan)
            (self._unloaded.add if request.unload else self._unloaded.discard)(name)
            names, to_read = [*served, name], {name}
        wanted = {}
        for each in to_read:
            if each in scan.failures and each not in self._unloaded:
                rollout.fail(each, scan.failures[each])
            else:
                rollout.failures.pop(each, None)
        for each in (each for each in names if each not in self._unloaded):
            if model := (each in to_read and scan.models.get(each)) or served.get(each):
                wanted[each] = model
        rollout.begin(wanted)

    def _check(self, request: Request, scan: Scan) -> None:
        name, served = request.name, self._rollout.current.models
        if name not in scan.names and not (request.unload and name in served):
            raise Refusal(
                "unknown_model", f"There is no model {quoted(name)} in the folders of --model."
            )
        if request.unload and served.keys() == {name}:
            raise Refusal("load_failed", f"{name} is the only model. Load another one first.")


def _or_none(read: Callable[[], _Read], what: str) -> _Read | None:
    try:
        return read()
    except FusedetError as error:
        _log.error("%s The earlier %s stay in force.", error, what)
        return None
