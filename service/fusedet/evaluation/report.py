"""What `fusedet eval` prints."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fusedet.evaluation.dataset import Dataset
from fusedet.evaluation.scoring import Scores
from fusedet.offline.failures import printable


def describe(dataset: Dataset) -> Iterator[str]:
    """Yields the lines that say which images, labels and class names are used."""
    split = f", the {dataset.split} split" if dataset.split else ""
    yield f"Images:  {len(dataset.labels):,} from {_listed(dataset.image_paths)}{split}"
    objects = sum(len(each.objects) for each in dataset.labels.values())
    labels = f"Labels:  {objects:,} from {_listed(dataset.label_paths)}, as {dataset.format}"
    if dataset.repeats:
        labels += f"; repeats dropped: {dataset.repeats:,}"
    if dataset.unlabelled:
        labels += f"; images with no label file, taken as empty: {dataset.unlabelled:,}"
    yield labels
    if dataset.names is None:
        yield "Classes: the ids are taken as the model's, since no data.yaml names them"
    else:
        yield f"Classes: named in {_listed([dataset.names_path or Path('the XML files')])}"


def as_tables(scores: Mapping[str, Scores], names: Sequence[str]) -> str:
    if len(scores) == 1:
        return _table(scores["boxes"], names)
    titled = ((kind.replace("_", " ").capitalize(), each) for kind, each in scores.items())
    return "\n\n".join(f"{title}\n{_table(each, names)}" for title, each in titled)


def _table(scores: Scores, names: Sequence[str]) -> str:
    rows = [(printable(names[class_id]), score) for class_id, score in scores.by_class.items()]
    rows.append((f"All, in {scores.images:,} image{'s' * (scores.images > 1)}", scores.overall))
    lines = [f"{'Class':24} Objects Confidence Precision Recall  mAP50 mAP50-95"]
    for name, score in rows:
        confidence = "-" if score.confidence is None else f"{score.confidence:.3f}"
        lines.append(
            f"{name:24} {score.objects:7} {confidence:>10} {score.precision:9.4f} "
            f"{score.recall:6.4f} {score.map50:6.4f} {score.map50_95:8.4f}"
        )
    return "\n".join(lines)


def as_json(scores: Mapping[str, Scores], names: Sequence[str], dataset: Dataset) -> str:
    fields = {kind: _fields(each, names) for kind, each in scores.items()}
    used = {
        "format": dataset.format.lower(),
        "split": dataset.split,
        "images": list(map(os.path.abspath, dataset.image_paths)),
        "labels": list(map(os.path.abspath, dataset.label_paths)),
        "names": os.path.abspath(dataset.names_path) if dataset.names_path else None,
        "unlabelled": dataset.unlabelled,
        "repeats": dataset.repeats,
    }
    boxes = fields.pop("boxes")
    return json.dumps({"images": scores["boxes"].images, **boxes, **fields, "dataset": used})


def _fields(scores: Scores, names: Sequence[str]) -> dict[str, object]:
    classes = [
        {"class": class_id, "name": names[class_id], **vars(score)}
        for class_id, score in scores.by_class.items()
    ]
    return {**vars(scores.overall), "classes": classes}


def _listed(paths: Sequence[Path], limit: int = 3) -> str:
    """Joins the first few paths, relative to the working directory if they are inside it."""
    absolute = [Path(os.path.abspath(each)) for each in paths[:limit]]
    short = [e.relative_to(Path.cwd()) if e.is_relative_to(Path.cwd()) else e for e in absolute]
    return ", ".join(map(str, short)) + (
        f" and {len(paths) - limit:,} more" if paths[limit:] else ""
    )
