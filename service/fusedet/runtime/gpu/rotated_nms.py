"""Selects oriented boxes on the GPU, since TensorRT has no NMS for them."""

from collections.abc import Mapping

from fusedet.runtime.gpu.cuda import DeviceMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import ROTATED_NMS
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.spec.detector_io import DetectorIO

CONTENDER_BYTES = 40
_TENSORS = "boxes", "scores", "extras", "conf", "iou", "agnostic", "class_mask"


class RotatedNms:
    def __init__(self, layout: DetectorIO, max_batch: int, addresses: Mapping[str, int]) -> None:
        """`addresses` has the engine's tensors, and `selected_indices`, which this fills."""
        self._blocks = -(-layout.candidates // THREADS)
        self._counts = DeviceMemory(max_batch * 4)
        self._contenders = DeviceMemory(max_batch * layout.candidates * CONTENDER_BYTES)
        self._kernels = [
            Kernel(
                name,
                ROTATED_NMS,
                **{tensor: addresses[tensor] for tensor in _TENSORS},
                counts=self._counts.address,
                contenders=self._contenders.address,
                selected=addresses["selected_indices"],
                anchors=layout.candidates,
                classes=layout.classes,
            )
            for name in ("list_rotated", "suppress_rotated", "rank_rotated")
        ]

    def enqueue(self, stream: Stream, batch: int) -> None:
        stream.clear(self._counts.address, batch * 4)
        for kernel in self._kernels:
            kernel.launch(stream, self._blocks, batch)
