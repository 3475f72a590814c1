"""Turns a dataset's classes into the model's."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fusedet.core.errors import FusedetError, quoted
from fusedet.evaluation.dataset import Dataset
from fusedet.spec.model import UNUSED_LABEL

_log = logging.getLogger(__name__)


def use_model_ids(dataset: Dataset, class_names: Sequence[str], chosen: str | None) -> None:
    """Leaves out the objects of classes that the model lacks, or that --classes does not name."""
    names = _without_gaps(class_names)
    counts = Counter(
        i for each in dataset.labels.values() for i in each.objects["class_id"].tolist()
    )
    if dataset.names is None:
        ids = _checked_ids(dataset, names)
    else:
        ids = _match_names(dataset.names, counts, names, has_order=dataset.format != "VOC")
    if wanted := _chosen_ids(chosen or "", names):
        ids = {own: model for own, model in ids.items() if model in wanted}
        if not any(own in ids for own in counts):
            raise FusedetError(f"No object is labelled {quoted(chosen)}. Change --classes.")
    elif dataset.names and (lacking := [own for own in counts if own not in ids]):
        _log.warning(
            "The model has no class for %s, so those objects were left out: %s.",
            _listed([dataset.names[own] for own in lacking]),
            f"{sum(counts[own] for own in lacking):,}",
        )
    for image, labels in dataset.labels.items():
        kept = labels.objects[np.isin(labels.objects["class_id"], list(ids))]
        kept["class_id"] = [ids[own] for own in kept["class_id"].tolist()]
        dataset.labels[image] = labels._replace(objects=kept)


def _without_gaps(class_names: Sequence[str]) -> dict[int, str]:
    """DETR has a placeholder for each id that COCO skips."""
    gap = UNUSED_LABEL if class_names.count(UNUSED_LABEL) > 1 else None
    return {at: name for at, name in enumerate(class_names) if name != gap}


def _checked_ids(dataset: Dataset, names: Mapping[int, str]) -> dict[int, int]:
    for class_id, place in dataset.first_uses.items():
        if class_id not in names:
            raise FusedetError(
                f"{place}: the class is {class_id}, and the model has no such id. "
                "Name the labels' classes in a data.yaml."
            )
    return {each: each for each in dataset.first_uses}


def _match_names(
    own: Mapping[int, str], used: Collection[int], names: Mapping[int, str], has_order: bool
) -> dict[int, int]:
    """By name; or in order, if there are as many and no name says otherwise."""
    spelt_alike: dict[str, list[int]] = {}
    for at, name in names.items():
        spelt_alike.setdefault(_plain(name), []).append(at)
    candidates = {}
    for key, name in own.items():
        alike = spelt_alike.get(_plain(name), [])
        candidates[key] = [at for at in alike if names[at] == name] or alike
    in_order = _in_order(own, names) if has_order else {}
    if in_order and all(at in (candidates[key] or [at]) for key, at in in_order.items()):
        if unknown := [own[key] for key in in_order if not candidates[key]]:
            _log.warning(
                "The model does not name %s, so classes are taken in its order.", _listed(unknown)
            )
        return in_order
    for key in used:
        if len(candidates[key]) > 1:
            raise FusedetError(
                f"The model has several classes named {quoted(own[key])}. "
                "Tell them apart with `labels` in model.toml."
            )
    if not any(candidates[key] for key in used):
        raise FusedetError(
            f"The labels' classes are {_listed([own[key] for key in used])}, and the model's are "
            f"{_listed(list(names.values()))}. Rename them, or set `labels` in model.toml."
        )
    return {key: found[0] for key, found in candidates.items() if found}


def _in_order(own: Mapping[int, str], names: Mapping[int, str]) -> dict[int, int]:
    """Empty unless there are as many, with the model's gaps or without."""
    if len(own) == len(names):
        return dict(zip(sorted(own), names, strict=True))
    if len(own) == max(names) + 1:
        return {key: at for at, key in enumerate(sorted(own)) if at in names}
    return {}


def _plain(name: str) -> str:
    """The same for Dining table, dining_table and diningtable."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", "", folded)


def _chosen_ids(text: str, names: Mapping[int, str]) -> set[int]:
    """As the detector reads it: a name first, since some classes are named with digits."""
    ids = set()
    for part in [text] if text in names.values() else filter(None, map(str.strip, text.split(","))):
        found = [at for at, name in names.items() if name == part]
        if not found and re.fullmatch(r"[0-9]{1,9}", part) and int(part) in names:
            found = [int(part)]
        if not found:
            raise FusedetError(
                f"The model has no class {quoted(part)}. "
                f"With --classes, choose from {_listed(list(names.values()))}."
            )
        ids.update(found)
    return ids


def _listed(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
