"""3 x 3 mosaics of COCO's images: python -m benchmarks.mosaics COCO OUT"""

import json
import sys
from pathlib import Path
from random import Random

from PIL import Image

_CELL, _SIDE = 640, 3


def write_mosaics(coco: Path, folder: Path) -> Path:
    """Each photo keeps its size, at a random place in its cell, so that the seams fall anywhere."""
    truth, random = json.loads((coco / "annotations.json").read_text()), Random(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number, first in enumerate(range(0, len(truth["images"]), _SIDE**2)):
        mosaic = Image.new("RGB", (_CELL * _SIDE,) * 2, (114, 114, 114))
        for cell, image in enumerate(truth["images"][first : first + _SIDE**2]):
            photo = Image.open(coco / "images" / image["file_name"])
            left = cell % _SIDE * _CELL + random.randint(0, _CELL - photo.width)
            top = cell // _SIDE * _CELL + random.randint(0, _CELL - photo.height)
            mosaic.paste(photo, (left, top))
            for each in truth["annotations"]:
                if each["image_id"] == image["id"]:
                    x, y, width, height = each["bbox"]
                    annotations.append(
                        each | {"image_id": number, "bbox": [x + left, y + top, width, height]}
                    )
        images.append({"id": number, "file_name": f"{number}.jpg"})
        mosaic.save(folder / f"images/{number}.jpg", quality=95)
    labels = {"images": images, "annotations": annotations, "categories": truth["categories"]}
    (folder / "annotations.json").write_text(json.dumps(labels))
    return folder


if __name__ == "__main__":
    write_mosaics(*map(Path, sys.argv[1:]))
