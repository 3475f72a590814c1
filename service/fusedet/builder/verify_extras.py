"""Compares the masks, keypoints or corners of boxes that an engine and ONNX Runtime both found."""

import numpy as np

from fusedet.vision.masks import Mask

_POINT_PIXELS, _POINT_FRACTION = 2.0, 0.02
_VISIBILITY_TOLERANCE = 0.05
# The cells in which two masks may differ, as fractions of their union and of their box. The second
# is for masks that are nearly empty, as on synthetic images.
_OF_UNION, _OF_BOX = 0.15, 0.02
_GRID = (np.arange(32) + 0.5) / 32


def extras_agree(ours: np.ndarray, theirs: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """For each pair of boxes. `corners` has one upright box of each pair."""
    if ours.dtype == object:
        return np.array(list(map(_masks_agree, ours, theirs, corners)), bool)
    size = np.abs(corners[:, 2:] - corners[:, :2]).max(axis=1)
    gaps = np.abs(ours - theirs)
    is_near = gaps[..., :2].max(axis=(1, 2)) <= _POINT_PIXELS + _POINT_FRACTION * size
    return is_near & (gaps[..., 2:] <= _VISIBILITY_TOLERANCE).all(axis=(1, 2))


def _masks_agree(ours: Mask, theirs: Mask, corners: np.ndarray) -> bool:
    one, other = (_sample(mask, corners) for mask in (ours, theirs))
    return bool((one != other).mean() <= _OF_UNION * (one | other).mean() + _OF_BOX)


def _sample(mask: Mask, corners: np.ndarray) -> np.ndarray:
    """The mask on a grid over the box. Its window may differ a little, and so may its step."""
    (left, top, width, height, step), limit = mask.window, mask.placement[:2] * 2
    if not width or not height:
        return np.zeros((len(_GRID), len(_GRID)), np.uint8)
    x1, y1, x2, y2 = corners.clip(0, limit) / step
    columns = (x1 + _GRID * (x2 - x1) - left).astype(int).clip(0, width - 1)
    rows = (y1 + _GRID * (y2 - y1) - top).astype(int).clip(0, height - 1)
    return mask.data[rows[:, None], columns // 8] >> columns % 8 & 1
