"""Gives track ids to the results of a video's frames, for any task that `can_track`."""

from fusedet.tasks.detections import Detections
from fusedet.vision.bytetrack import ByteTracker

_WEAKEST, _STRONG = 0.1, 0.25


class Tracking:
    """Run the model at `model_conf`. Weak boxes keep tracks alive, but only `conf`'s are shown."""

    def __init__(self, conf: float) -> None:
        self._conf, self.model_conf = conf, min(conf, _WEAKEST)
        # Every box that is shown is a strong one, and so has a track.
        self._tracker, self._shape = ByteTracker(min(conf, _STRONG)), (0, 0)

    def cut(self) -> None:
        """The next frame does not follow the last one."""
        self._tracker.forget()

    def update(self, found: Detections, frames: int = 1) -> Detections:
        """`frames` counts the frames since the last call."""
        if found.shape != self._shape:
            self._shape = found.shape
            self.cut()
        ids = self._tracker.update(found.boxes, found.confidences, frames)
        # Not >, because the confidences have been rounded.
        shown = (found.confidences >= self._conf).nonzero()[0]
        return found._tracked(shown, ids[shown])
