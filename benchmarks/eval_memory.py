"""`fusedet eval`'s peak memory: python -m benchmarks.eval_memory IMAGES [OBJECTS_IN_EACH]"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

from tests.support.images import encode, noise
from tests.support.networks import detector, saved

_SIDE, _CLASSES, _CORNERS = 320, 80, 30


def write_dataset(folder: Path, images: int, objects: int) -> None:
    """Hard links to one picture. Each object has an outline, as in COCO's own files."""
    (folder / "0.jpg").write_bytes(encode(noise(_SIDE, _SIDE), "JPEG"))
    for number in range(1, images):
        os.link(folder / "0.jpg", folder / f"{number}.jpg")
    random = Random(0)

    def pixels(count: int) -> list[float]:
        return [round(random.uniform(1, _SIDE / 2), 2) for _ in range(count)]

    listed = [{"id": n, "file_name": f"{n}.jpg"} for n in range(images)]
    categories = [{"id": n, "name": f"class{n}"} for n in range(_CLASSES)]
    # In pieces, since a child's peak starts at its parent's.
    with (folder / "annotations.json").open("w") as file:
        file.write(f'{{"images": {json.dumps(listed)}, "categories": {json.dumps(categories)}')
        for n in range(images * objects):
            each = {"image_id": n // objects, "category_id": n % _CLASSES, "bbox": pixels(4)}
            file.write(", " if n else ', "annotations": [')
            file.write(json.dumps(each | {"segmentation": [pixels(2 * _CORNERS)]}))
        file.write("]}")


def peak_megabytes(images: int, objects: int = 7) -> float:
    """The test model loads at once, and gives 300 boxes for each image."""
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(Path(scratch), images, objects)
        model = saved(detector(_CLASSES, (_SIDE, _SIDE)), Path(scratch))
        command = [sys.executable, "-m", "fusedet", "eval", scratch, "--model", model]
        subprocess.run([*command, "--backend", "cpu"], stdout=subprocess.DEVNULL, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    print(f"{peak_megabytes(*map(int, sys.argv[1:])):.0f} MB")
