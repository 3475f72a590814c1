"""Maps a dataset's class ids to the model's class ids."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fusedet.core.errors import FusedetError, quoted
from fusedet.evaluation.dataset import Dataset
from fusedet.spec.model import UNUSED_LABEL
from fusedet.tasks.classes import split_classes

_log = logging.getLogger(__name__)


def use_model_ids(dataset: Dataset, class_names: Sequence[str], chosen: str | None) -> None:
    """Rewrites the dataset's labels to use the model's class ids.

    Objects are dropped if the model lacks their class, or if --classes does not name it.
    """
    names = _without_gaps(class_names)
    counts = Counter(
        i for each in dataset.labels.values() for i in each.objects["class_id"].tolist()
    )
    if dataset.names is None:
        ids = _checked_ids(dataset, names)
    else:
        ids = _match_names(dataset.names, counts, names, has_order=dataset.format != "VOC")
    if wanted := _chosen_ids(chosen or "", names):
        ids = {key: model_id for key, model_id in ids.items() if model_id in wanted}
        if not any(key in ids for key in counts):
            raise FusedetError(f"No object is labelled {quoted(chosen)}. Change --classes.")
    elif dataset.names and (unknown := [key for key in counts if key not in ids]):
        _log.warning(
            "The model has no class for %s, so those objects were left out: %s.",
            _listed([dataset.names[key] for key in unknown]),
            f"{sum(counts[key] for key in unknown):,}",
        )
    for image, labels in dataset.labels.items():
        kept = labels.objects[np.isin(labels.objects["class_id"], list(ids))]
        kept["class_id"] = [ids[key] for key in kept["class_id"].tolist()]
        dataset.labels[image] = labels._replace(objects=kept)


def _without_gaps(class_names: Sequence[str]) -> dict[int, str]:
    """The class names by id, without DETR's placeholders for the ids that COCO skips."""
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
    data_names: Mapping[int, str], used: Collection[int], names: Mapping[int, str], has_order: bool
) -> dict[int, int]:
    """Maps dataset ids to model ids: in order if no name contradicts that, or else by name."""
    ids_by_name: dict[str, list[int]] = {}
    for at, name in names.items():
        ids_by_name.setdefault(_normalised(name), []).append(at)
    candidates = {}
    for key, name in data_names.items():
        similar = ids_by_name.get(_normalised(name), [])
        candidates[key] = [at for at in similar if names[at] == name] or similar
    in_order = _in_order(data_names, names) if has_order else {}
    if in_order and all(at in (candidates[key] or [at]) for key, at in in_order.items()):
        if unknown := [data_names[key] for key in in_order if not candidates[key]]:
            _log.warning(
                "The model does not name %s, so classes are taken in its order.", _listed(unknown)
            )
        return in_order
    for key in used:
        if len(candidates[key]) > 1:
            raise FusedetError(
                f"The model has several classes named {quoted(data_names[key])}. "
                "Tell them apart with `labels` in model.toml."
            )
    if not any(candidates[key] for key in used):
        raise FusedetError(
            f"The labels' classes are {_listed([data_names[key] for key in used])}, and the "
            f"model's are {_listed(list(names.values()))}. "
            "Rename them, or set `labels` in model.toml."
        )
    return {key: found[0] for key, found in candidates.items() if found}


def _in_order(data_names: Mapping[int, str], names: Mapping[int, str]) -> dict[int, int]:
    """Pairs the ids in order. Empty if the class counts differ, with gaps and without."""
    if len(data_names) == len(names):
        return dict(zip(sorted(data_names), names, strict=True))
    if len(data_names) == max(names) + 1:
        return {key: at for at, key in enumerate(sorted(data_names)) if at in names}
    return {}


def _normalised(name: str) -> str:
    """Makes "Dining table", "dining_table" and "diningtable" compare equal."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", "", folded)


def _chosen_ids(text: str, names: Mapping[int, str]) -> set[int]:
    """The ids that --classes selects. Names win, since some classes are named with digits."""
    ids = set()
    for wanted in split_classes(text, names.values()):
        found = [at for at, name in names.items() if name == wanted]
        if not found and re.fullmatch(r"[0-9]{1,9}", str(wanted)) and int(wanted) in names:
            found = [int(wanted)]
        if not found:
            raise FusedetError(
                f"The model has no class {quoted(wanted)}. "
                f"With --classes, choose from {_listed(list(names.values()))}."
            )
        ids.update(found)
    return ids


def _listed(names: Sequence[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more
