"""Turns a source's timestamps, which may be missing or may jump, into seconds from its start."""

_MAX_STEP_BACK, _MAX_STEP_FORWARD = 0.5, 60


class Timeline:
    def __init__(self, period: float, missed: int = 0) -> None:
        """`period` is the usual time between frames, which stands in for a step that is unknown.

        `missed` counts the frames that came before the first one given.
        """
        self._period, self._time = period, (missed - 1) * period
        self._shift: float | None = None

    def advance(self, stamp: float | None) -> float:
        """The next frame's time, which is never before the last one's."""
        if stamp is not None and self._shift is not None:
            step = stamp + self._shift - self._time
            if -_MAX_STEP_BACK < step < _MAX_STEP_FORWARD:
                self._time += max(step, 0)
                return self._time
        self._time += self._period
        self._shift = None if stamp is None else self._time - stamp
        return self._time
