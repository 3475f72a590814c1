"""Gives track ids to the results of a video's frames, for any task that `can_track`."""

from typing import Any

import numpy as np

from fusedet.tasks.detections import Detections
from fusedet.vision.bytetrack import ByteTracker

_WEAKEST, _STRONG = 0.1, 0.25


class Tracking:
    """Weak boxes keep tracks alive, but only those that reach `conf` are shown.

    `conf` is one threshold, or one for each class. Run the model with `model_options`.
    """

    def __init__(self, conf: float | np.ndarray) -> None:
        self._tracker, self._shape = ByteTracker(_STRONG), (0, 0)
        self.set_conf(conf)

    def set_conf(self, conf: float | np.ndarray) -> None:
        self._conf, lowest = np.asarray(conf), float(np.min(conf))
        self.model_options: dict[str, Any] = {"conf": min(lowest, _WEAKEST)}
        self.model_options |= {"class_conf": {}} if self._conf.ndim else {}
        # Every box that is shown is a strong one, and so has a track.
        self._tracker.strong = min(lowest, _STRONG)

    def cut(self) -> None:
        """The next frame does not follow the last one."""
        self._tracker.forget()

    def update(self, found: Detections, frames: int = 1) -> Detections:
        """`frames` counts the frames since the last call."""
        if found.shape != self._shape:
            self._shape = found.shape
            self.cut()
        ids = self._tracker.update(found.boxes, found.confidences, frames)
        needed = self._conf[found.class_ids] if self._conf.ndim else self._conf
        # Not >, because the confidences have been rounded.
        shown = (found.confidences >= needed).nonzero()[0]
        return found._tracked(shown, ids[shown])
