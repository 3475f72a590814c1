"""What people write first: OpenCV around the stock engine, one image at a time."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.stock import StockRunner
from fusedet.runtime.gpu.cuda import PinnedMemory, current_gpu
from fusedet.vision.boxes import Boxes
from fusedet.vision.geometry import place_image

_SIZE, _CONF, _IOU = 640, 0.25, 0.7


class Detector:
    def __init__(self, plan: str) -> None:
        current_gpu()
        self._runner = runner = StockRunner(Path(plan), batch=1)
        self._input, self._output = (
            PinnedMemory(runner.input.size),
            PinnedMemory(runner.output.size),
        )

    def detect(self, pixels: np.ndarray) -> list[list[float]]:
        runner, fit = self._runner, place_image(pixels.shape[1], pixels.shape[0], _SIZE, _SIZE)
        canvas = np.full((_SIZE, _SIZE, 3), 114, np.uint8)
        resized = cv2.resize(pixels, (fit.resized_width, fit.resized_height))
        canvas[fit.top : fit.top + fit.resized_height, fit.left : fit.left + fit.resized_width] = (
            resized
        )
        planes = self._input.array.view(np.float32).reshape(3, _SIZE, _SIZE)
        np.multiply(canvas.transpose(2, 0, 1)[::-1], np.float32(1 / 255), out=planes)
        runner.stream.upload(runner.input.address, self._input.address, runner.input.size)
        runner.enqueue()
        runner.stream.download(self._output.address, runner.output.address, runner.output.size)
        runner.stream.synchronize()
        output = self._output.array.view(runner.output_type).reshape(runner.output_shape[1:])
        rows = output[:, output[4:].max(0) > _CONF].T.astype(np.float32)
        kinds, scores = rows[:, 4:].argmax(1), rows[:, 4:].max(1)
        starts, sizes = rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]
        boxes = np.hstack([starts, sizes]).tolist()
        kept = list(cv2.dnn.NMSBoxesBatched(boxes, scores.tolist(), kinds.tolist(), _CONF, _IOU))
        table = np.column_stack([starts, starts + sizes, scores, kinds])[kept].astype(np.float32)
        found = Boxes.in_images([memoryview(table.tobytes())], [fit])
        return np.column_stack([found.corners, found.confidences, found.class_ids]).tolist()
