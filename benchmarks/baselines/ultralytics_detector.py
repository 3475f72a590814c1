"""Ultralytics' own `predict`: FP16 PyTorch for a .pt, and ONNX Runtime for an .onnx."""

import numpy as np
from ultralytics import YOLO


class Detector:
    def __init__(self, weights: str) -> None:
        self._model = YOLO(weights, task="detect")
        self._options = (
            {"quantize": 16, "device": 0} if weights.endswith(".pt") else {"device": "cpu"}
        )

    def detect(self, pixels: np.ndarray) -> list[list[float]]:
        # A square input, as the others have.
        (result,) = self._model.predict(pixels, rect=False, verbose=False, **self._options)
        return result.boxes.data.tolist()
