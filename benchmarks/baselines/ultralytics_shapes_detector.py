"""Ultralytics' own `predict` and `summary`, which give masks, keypoints and oriented boxes."""

import numpy as np
from ultralytics import YOLO


class Detector:
    def __init__(self, weights: str) -> None:
        self._model = YOLO(weights)

    def results(self, pixels: np.ndarray) -> list[dict]:
        # A square input, as the others have.
        (result,) = self._model.predict(pixels, rect=False, verbose=False, quantize=16, device=0)
        return result.summary(decimals=2)
