"""Matches one image's boxes to its objects, by COCO's rules."""

from collections.abc import Iterator

import numpy as np

from fusedet.tasks.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED, IGNORED = -1, -2
BACKGROUND = -1  # in place of a class


def overlaps(found: Detections, objects: np.ndarray) -> np.ndarray:
    """IoU, by box and object. For a crowd, it is the share of the box that lies inside."""
    starts, sizes = found.boxes[:, None, :2], (found.boxes[:, 2:] - found.boxes[:, :2])[:, None]
    own_starts, own_sizes = objects["box"][:, :2], objects["box"][:, 2:]
    sides = np.minimum(starts + sizes, own_starts + own_sizes) - np.maximum(starts, own_starts)
    shared, areas = sides.clip(0).prod(2), sizes.prod(2)
    whole = np.where(objects["is_crowd"], areas, areas + own_sizes.prod(1) - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0)


def match(found: Detections, objects: np.ndarray, ious: np.ndarray) -> np.ndarray:
    """By box and IoU threshold: an object's index, UNMATCHED or IGNORED."""
    own = np.where(found.class_ids[:, None] == objects["class_id"], ious, 0)
    matches = _take_in_turn(np.where(objects["is_ignored"], 0, own), IOU_THRESHOLDS)
    excused = own[:, objects["is_ignored"]].max(1, initial=0)[:, None] >= IOU_THRESHOLDS
    matches[excused & (matches == UNMATCHED)] = IGNORED
    return matches


def confusions(
    found: Detections, objects: np.ndarray, ious: np.ndarray, matches: np.ndarray, conf: float
) -> Iterator[tuple[int, int]]:
    """Labelled and predicted classes, at IoU 0.5. A box of the right class has first choice."""
    kept = (found.confidences > conf) & (matches[:, 0] != IGNORED)
    taken, is_free = matches[kept, 0], ~objects["is_ignored"]
    is_free[taken[taken >= 0]] = False
    spare = taken == UNMATCHED
    taken[spare] = _take_in_turn(ious[kept][spare] * is_free, IOU_THRESHOLDS[:1])[:, 0]
    is_free[taken[taken >= 0]] = False
    labelled = objects["class_id"].tolist()
    for index, predicted in zip(taken.tolist(), found.class_ids[kept].tolist(), strict=True):
        yield BACKGROUND if index == UNMATCHED else labelled[index], predicted
    for missed in objects["class_id"][is_free].tolist():
        yield missed, BACKGROUND


def _take_in_turn(ious: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Each box, best first, takes the free object that it overlaps most."""
    matches = np.full((len(ious), len(thresholds)), UNMATCHED)
    is_free = np.ones((len(thresholds), ious.shape[1]), bool)
    for box in np.flatnonzero(ious.max(1, initial=0) >= thresholds[0]):
        near = np.flatnonzero(ious[box] >= thresholds[0])[::-1]  # COCO gives a tie to the last.
        offered = ious[box, near] * is_free[:, near]
        levels = np.flatnonzero(offered.max(1) >= thresholds)
        matches[box, levels] = taken = near[offered.argmax(1)[levels]]
        is_free[levels, taken] = False
    return matches
