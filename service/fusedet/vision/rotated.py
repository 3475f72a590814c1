"""Oriented boxes, each given as its centre, width, height and angle in radians."""

import numpy as np

_EPSILON = 1e-7
_BLOCK = 256
# Along the width and the height, in Ultralytics' order.
_CORNERS = np.array([(0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5)])


def corners_of(boxes: np.ndarray) -> np.ndarray:
    """From [n, 5] to [n, 4, 2]."""
    x, y, width, height, angle = boxes.T[..., None]
    along, across = _CORNERS[:, 0] * width, _CORNERS[:, 1] * height
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x + along * cos - across * sin, y + along * sin + across * cos], axis=2)


def suppress_rotated(boxes: np.ndarray, groups: np.ndarray, iou: float, limit: int) -> np.ndarray:
    """The positions of up to `limit` boxes that survive NMS. They must be sorted best first.

    As in Ultralytics, this is Fast NMS: a box that is dropped still suppresses others.
    """
    gaussians, kept = _gaussians(boxes), np.empty(0, np.int64)
    for end in range(_BLOCK, len(boxes) + _BLOCK, _BLOCK):
        alive = np.arange(end - _BLOCK, min(end, len(boxes)))
        # The kept boxes go first, since they suppress most of the others.
        for rivals in kept, *np.array_split(np.arange(alive[-1]), end // (4 * _BLOCK) + 1):
            own, other = np.nonzero(
                (groups[alive, None] == groups[rivals]) & (rivals < alive[:, None])
            )
            overlaps = _probiou(gaussians[:, alive[own]], gaussians[:, rivals[other]])
            alive = np.delete(alive, own[overlaps > iou])
        if len(kept := np.concatenate([kept, alive])) >= limit:
            break
    return kept[:limit]


def _gaussians(boxes: np.ndarray) -> np.ndarray:
    """Rows of the means, the covariance's xx, yy and xy, and the root of its determinant."""
    x, y, width, height, angle = boxes.astype(np.float64).T
    along, across, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.stack([x, y, xx, yy, (along - across) * cos * sin, np.abs(width * height) / 12])


def _probiou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Ultralytics' IoU of oriented boxes: one minus the Hellinger distance of their Gaussians."""
    (x, y), (xx, yy, xy) = first[:2] - second[:2], first[2:5] + second[2:5]
    determinant = np.maximum(xx * yy - xy**2, 0)
    apart = (xx * y**2 + yy * x**2 - 2 * xy * x * y) / (determinant + _EPSILON) / 4
    unlike = np.log(determinant / (4 * first[5] * second[5] + _EPSILON) + _EPSILON) / 2
    return 1 - np.sqrt(1 - np.exp(-(apart + unlike).clip(_EPSILON, 100)) + _EPSILON)
