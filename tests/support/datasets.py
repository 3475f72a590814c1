"""Small datasets, in the formats that `fusedet eval` reads."""

import json

import numpy as np

from fusedet.evaluation.dataset import Dataset, Object
from fusedet.tasks.detections import from_rows


def write(folder, files):
    """`files` maps paths to text, bytes or JSON."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def coco(file_name="a.jpg", objects=(("dog", (10, 20, 30, 40)),), categories=None, **image):
    ids = {name: at for at, name in enumerate(categories or dict(objects), 3)}
    return {
        "images": [{"id": 1, "file_name": file_name, **image}],
        "annotations": [{"image_id": 1, "category_id": ids[n], "bbox": box} for n, box in objects],
        "categories": [{"id": at, "name": name} for name, at in ids.items()],
    }


def voc(objects=(("dog", (10, 20, 30, 40)),), size=(0, 0), inside=""):
    listed = "".join(
        f"<object><name>{name}</name>{inside}<bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>"
        for name, (x, y, width, height) in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>{sides}{listed}</annotation>"


def as_objects(rows):
    dataset = Dataset("COCO", [], [])
    dataset.add("image", [Object(*each) for each in rows])
    return dataset.labels["image"].objects


def as_detections(rows):
    """From class ids, boxes as the labels give them, and confidences."""
    table = [(x, y, x + w, y + h, confidence, kind) for kind, (x, y, w, h), confidence in rows]
    table = np.array(sorted(table, key=lambda row: -row[4]), float).reshape(-1, 6)
    return from_rows(table, [""] * len(table), (1000, 1000))
