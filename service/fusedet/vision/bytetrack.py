"""ByteTrack (Zhang et al., 2022), which follows boxes from one frame to the next.

NumPy's calls take most of the time, so each one covers every track.
"""

import lap
import numpy as np

MAX_FRAMES_LOST = 30
# The least IoU for a strong box, for a weak box, and for a track that has been seen only once.
_STRONG_IOU, _WEAK_IOU, _NEW_IOU = 0.2, 0.5, 0.3

# The paper's Kalman filter follows a box's centre, aspect ratio and height. Its noise has no
# correlations, so it is four independent filters, each of a value and its velocity.
_VALUE, _VELOCITY, _VALUE_VARIANCE, _COVARIANCE, _VELOCITY_VARIANCE = range(5)
_IS_LENGTH = np.array([1.0, 1, 0, 1])
_IS_RATIO = 1 - _IS_LENGTH
# Variances: a length's is in proportion to the squared height, and the ratio's is fixed.
_VALUE_NOISE = _IS_LENGTH / 20**2, _IS_RATIO * 1e-2**2
_VELOCITY_NOISE = _IS_LENGTH / 160**2, _IS_RATIO * 1e-5**2
_MEASUREMENT_NOISE = _IS_LENGTH / 20**2, _IS_RATIO * 1e-1**2
_MIN_SIDE = 1e-3


class ByteTracker:
    def __init__(self, strong: float) -> None:
        """A box that scores `strong` or more may start a track. A weaker one only continues one."""
        self.strong, self._next_id = strong, 1
        self.forget()

    def forget(self) -> None:
        """Ends every track. Their ids are not used again."""
        self._filters = np.empty((5, 0, 4))
        self._ids = np.empty(0, np.int64)
        self._frames_lost = np.empty(0, np.int64)
        self._is_confirmed = np.empty(0, bool)
        self._is_first_frame = True

    def update(self, boxes: np.ndarray, scores: np.ndarray, frames: int = 1) -> np.ndarray:
        """Returns each box's track id, or 0 for a weak box that continues no track.

        Boxes are x1, y1, x2, y2. `frames` counts the frames since the last call.
        """
        self._predict(frames)
        tracks, matched, unmatched = self._associate(boxes, scores)
        measured, ids = _measure(boxes), np.zeros(len(boxes), np.int64)
        self._filters[:, tracks] = _corrected(self._filters[:, tracks], measured[matched])
        ids[matched] = self._ids[tracks]
        self._frames_lost += frames
        self._frames_lost[tracks], self._is_confirmed[tracks] = 0, True
        self._keep(self._is_confirmed & (self._frames_lost <= MAX_FRAMES_LOST))
        if len(unmatched):
            ids[unmatched] = self._start(measured[unmatched])
        self._is_first_frame = False
        return ids

    def _predict(self, frames: int) -> None:
        value, velocity, value_variance, covariance, velocity_variance = self._filters
        velocity[self._frames_lost > 0, 3] = 0  # A lost box stops growing.
        squared_height = value[:, 3:] ** 2
        value += frames * velocity
        value_variance += frames * (
            2 * covariance + frames * velocity_variance + _noise(_VALUE_NOISE, squared_height)
        )
        covariance += frames * velocity_variance
        velocity_variance += frames * _noise(_VELOCITY_NOISE, squared_height)

    def _associate(self, boxes: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the matched tracks, their boxes, and the strong boxes that are left."""
        overlaps, is_strong = _iou(_corners(self._filters[_VALUE]), boxes), scores >= self.strong
        track_of, is_free = np.full(len(boxes), -1), np.ones(len(self._ids), bool)
        for may_take, may_be_taken, least in (
            (self._is_confirmed, is_strong, _STRONG_IOU),
            (self._is_confirmed & (self._frames_lost == 0), ~is_strong, _WEAK_IOU),
            (~self._is_confirmed, is_strong, _NEW_IOU),
        ):
            # Only those with a possible partner, since the solver's time grows quickly.
            pairs = (overlaps > least) & (may_take & is_free)[:, None]
            pairs &= may_be_taken & (track_of < 0)
            if len(rows := np.nonzero(pairs.any(axis=1))[0]):
                columns = np.nonzero(pairs.any(axis=0))[0]
                # A pair that gains nothing is no match. The solver's own limit would be slower.
                gains = np.maximum(overlaps.take(rows, 0).take(columns, 1) - least, 0)
                chosen = lap.lapjv(-gains, extend_cost=True, return_cost=False)[0]
                found = (chosen >= 0) & (gains[np.arange(len(rows)), chosen] > 0)
                track_of[columns[chosen[found]]], is_free[rows[found]] = rows[found], False
        matched = (track_of >= 0).nonzero()[0]
        return track_of[matched], matched, (is_strong & (track_of < 0)).nonzero()[0]

    def _keep(self, kept: np.ndarray) -> None:
        if not kept.all():
            self._filters, self._ids = self._filters[:, kept], self._ids[kept]
            self._frames_lost = self._frames_lost[kept]
            self._is_confirmed = self._is_confirmed[kept]

    def _start(self, measured: np.ndarray) -> np.ndarray:
        count, squared_height = len(measured), measured[:, 3:] ** 2
        filters = np.zeros((5, count, 4))
        filters[_VALUE] = measured
        filters[_VALUE_VARIANCE] = _noise(_VALUE_NOISE, 2**2 * squared_height)
        filters[_VELOCITY_VARIANCE] = _noise(_VELOCITY_NOISE, 10**2 * squared_height)
        ids, self._next_id = np.arange(count) + self._next_id, self._next_id + count
        self._filters = np.concatenate([self._filters, filters], axis=1)
        self._ids = np.concatenate([self._ids, ids])
        self._frames_lost = np.concatenate([self._frames_lost, np.zeros(count, np.int64)])
        self._is_confirmed = np.concatenate([self._is_confirmed, [self._is_first_frame] * count])
        return ids


def _noise(noise: tuple[np.ndarray, np.ndarray], squared_height: np.ndarray) -> np.ndarray:
    return noise[0] * squared_height + noise[1]


def _corrected(filters: np.ndarray, measured: np.ndarray) -> np.ndarray:
    value, _, value_variance, covariance, _ = filters
    total = value_variance + _noise(_MEASUREMENT_NOISE, value[:, 3:] ** 2)
    gains = filters[_VALUE_VARIANCE:_VELOCITY_VARIANCE] / total
    filters[:_VALUE_VARIANCE] += gains * (measured - value)
    filters[_VELOCITY_VARIANCE] -= gains[1] * covariance
    filters[_VALUE_VARIANCE:_VELOCITY_VARIANCE] *= 1 - gains[0]
    return filters


def _measure(boxes: np.ndarray) -> np.ndarray:
    """The centre, the aspect ratio and the height. Clipping may have left a box with no area."""
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], _MIN_SIDE)
    measured = np.concatenate([boxes[:, :2] + sides / 2, sides], axis=1)
    measured[:, 2] /= measured[:, 3]
    return measured


def _corners(values: np.ndarray) -> np.ndarray:
    reach = values[:, 2:] / 2
    reach[:, 0] *= values[:, 3]
    return np.concatenate([values[:, :2] - reach, values[:, :2] + reach], axis=1)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # Copies, since NumPy is several times slower on the transposed views.
    a, b = first.T.copy()[:, :, None], second.T.copy()[:, None]
    sides = np.minimum(a[2:], b[2:])
    sides -= np.maximum(a[:2], b[:2])
    width, height = np.maximum(sides, 0, out=sides)
    shared, sides_a, sides_b = width * height, a[2:] - a[:2], b[2:] - b[:2]
    union = sides_a[0] * sides_a[1] + sides_b[0] * sides_b[1] - shared
    return shared / np.maximum(union, _MIN_SIDE**2)
