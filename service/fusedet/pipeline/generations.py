"""The sets of models that a process can reach. Two exist while a reload takes over."""

from collections.abc import Callable
from typing import Any

from fusedet.core.errors import Refusal
from fusedet.ipc.arena import Arena
from fusedet.ipc.channel import Channel, ChannelListener
from fusedet.pipeline.pipeline import Pipeline
from fusedet.pipeline.registry import LoadedModel, ModelRegistry
from fusedet.scheduler.quarantine import Quarantine
from fusedet.scheduler.remote import RemoteExecutor


class Generations:
    """New work gets the newest models, and work that has begun keeps those that it found.

    Such work must hold a token in `in_flight`, from before it looks for a model to its end.
    """

    def __init__(
        self,
        arena: Arena,
        listener: ChannelListener,
        make_pipeline: Callable[[RemoteExecutor], Pipeline],
    ) -> None:
        self._arena, self._listener, self._make_pipeline = arena, listener, make_pipeline
        self._executors, self._pipelines = {0: RemoteExecutor(arena)}, dict[int, Pipeline]()
        self.in_flight, self._earlier_work = set[object](), set[object]()
        self.newest, self.quarantine = 0, Quarantine()

    @property
    def models(self) -> ModelRegistry:
        """Raises a Refusal while no inference process is up."""
        self._executors[self.newest].require_channel()
        return self._models

    def pipeline_for(self, model: LoadedModel[Any]) -> Pipeline:
        if pipeline := self._pipelines.get(model.info.generation):
            return pipeline
        raise Refusal("backend_restarted", "The request outlasted its model's version. Try again.")

    def status(self) -> dict[str, int]:
        """What the supervisor needs, to judge readiness and to stop the older processes."""
        self._earlier_work &= self.in_flight
        count = max(len(each.channels) for each in self._executors.values())
        return {"count": count, "generation": self.newest, "earlier": len(self._earlier_work)}

    async def connect(self, descriptor: int, generation: int) -> None:
        if (executor := self._executors.get(generation)) is None:
            executor = self._executors[generation] = RemoteExecutor(self._arena, self)
            executor.quarantine = self.quarantine
            self._pipelines[generation] = self._make_pipeline(executor)
        await executor.connect(descriptor)

    def channel_opened(self, channel: Channel) -> None:
        if (info := channel.handshake.info).generation > self.newest:
            self.newest, self._models = info.generation, ModelRegistry(info)
            self._earlier_work = set(self.in_flight)
        self._listener.channel_opened(channel)

    def channel_closed(self, channel: Channel, files: list[bytes]) -> None:
        generation = channel.handshake.info.generation
        if (is_retired := generation < self.newest) and not self._executors[generation].channels:
            del self._executors[generation], self._pipelines[generation]
        self._listener.channel_closed(channel, [] if is_retired else files)

    def batch_ran(self, model: str, size: int) -> None:
        self._listener.batch_ran(model.partition("/")[0], size)  # without a `rect` model's shape
