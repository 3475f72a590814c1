"""A deserialised plan, which all workers share."""

import itertools

from fusedet.runtime.gpu.lane import Lane
from fusedet.runtime.gpu.tensorrt_api import TensorRt
from fusedet.spec.model import ModelIO


class Engine:
    def __init__(
        self,
        api: TensorRt,
        plan: bytes,
        layout: ModelIO,
        max_batch: int,
        lanes: int = 1,
    ) -> None:
        """`lanes` is the number of batches that can run on the GPU at once."""
        self.api, self.layout, self.max_batch = api, layout, max_batch
        self._runtime, self.handle = api.load_plan(plan)
        size = api.activation_bytes(self.handle)
        self._lanes = [Lane(size) for _ in range(lanes)]
        self.lanes = itertools.cycle(self._lanes)

    def share_lanes(self, other: "Engine") -> None:
        """Gives up its own lanes for the other's, if those are large enough. Call it before use."""
        if other._lanes[0].activations.size >= self._lanes[0].activations.size:
            self._lanes, self.lanes = other._lanes, itertools.cycle(other._lanes)
