"""Matches one image's boxes to its objects, by COCO's rules."""

from collections.abc import Iterator

import numpy as np

from fusedet.tasks.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED, IGNORED = -1, -2
BACKGROUND = -1  # used in place of a class id


def overlaps(found: Detections, objects: np.ndarray) -> np.ndarray:
    """The IoU of each box with each object. For a crowd, the fraction of the box inside it."""
    starts, sizes = found.boxes[:, None, :2], (found.boxes[:, 2:] - found.boxes[:, :2])[:, None]
    true_starts, true_sizes = objects["box"][:, :2], objects["box"][:, 2:]
    sides = np.minimum(starts + sizes, true_starts + true_sizes) - np.maximum(starts, true_starts)
    intersection, areas = sides.clip(0).prod(2), sizes.prod(2)
    union = np.where(objects["is_crowd"], areas, areas + true_sizes.prod(1) - intersection)
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=union > 0)


def match(
    found: Detections, objects: np.ndarray, ious: np.ndarray, excuses_many: bool = True
) -> np.ndarray:
    """For each box and IoU threshold, the matched object's index, UNMATCHED or IGNORED.

    Without `excuses_many`, an ignored object that is no crowd excuses only one box, as in COCO.
    """
    class_ious = np.where(found.class_ids[:, None] == objects["class_id"], ious, 0)
    matches = _match_greedily(np.where(objects["is_ignored"], 0, class_ious), IOU_THRESHOLDS)
    for_many = objects["is_ignored"] if excuses_many else objects["is_crowd"]
    on_ignored = class_ious[:, for_many].max(1, initial=0)[:, None] >= IOU_THRESHOLDS
    matches[on_ignored & (matches == UNMATCHED)] = IGNORED
    if (for_one := objects["is_ignored"] & ~for_many).any():
        for level, threshold in zip(matches.T, IOU_THRESHOLDS[:, None], strict=True):
            free_ious = class_ious[:, for_one] * (level == UNMATCHED)[:, None]
            level[_match_greedily(free_ious, threshold)[:, 0] >= 0] = IGNORED
    return matches


def confusions(
    found: Detections, objects: np.ndarray, ious: np.ndarray, matches: np.ndarray, conf: float
) -> Iterator[tuple[int, int]]:
    """Yields (labelled, predicted) classes at IoU 0.5. Boxes of the right class match first."""
    kept = (found.confidences > conf) & (matches[:, 0] != IGNORED)
    taken, is_free = matches[kept, 0], ~objects["is_ignored"]
    is_free[taken[taken >= 0]] = False
    unmatched = taken == UNMATCHED
    taken[unmatched] = _match_greedily(ious[kept][unmatched] * is_free, IOU_THRESHOLDS[:1])[:, 0]
    is_free[taken[taken >= 0]] = False
    labelled = objects["class_id"].tolist()
    for index, predicted in zip(taken.tolist(), found.class_ids[kept].tolist(), strict=True):
        yield BACKGROUND if index == UNMATCHED else labelled[index], predicted
    for missed in objects["class_id"][is_free].tolist():
        yield missed, BACKGROUND


def _match_greedily(ious: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Matches each box, most confident first, to the free object that it overlaps most."""
    matches = np.full((len(ious), len(thresholds)), UNMATCHED)
    is_free = np.ones((len(thresholds), ious.shape[1]), bool)
    for box in np.flatnonzero(ious.max(1, initial=0) >= thresholds[0]):
        near = np.flatnonzero(ious[box] >= thresholds[0])[::-1]  # COCO gives a tie to the last.
        free_ious = ious[box, near] * is_free[:, near]
        levels = np.flatnonzero(free_ious.max(1) >= thresholds)
        matches[box, levels] = taken = near[free_ious.argmax(1)[levels]]
        is_free[levels, taken] = False
    return matches
