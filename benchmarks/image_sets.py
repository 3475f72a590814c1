"""The sets of JPEGs that are posted, each a folder of 0.jpg, 1.jpg and so on."""

from pathlib import Path

import cv2
import numpy as np

# Files, and their size; None keeps each photo's own.
SETS = {
    "coco": (64, None),
    "originals": (64, None),
    "1080p": (16, (1920, 1080)),
    "12mp": (8, (4000, 3000)),
}
_AS_CAMERAS_DO = [
    *(cv2.IMWRITE_JPEG_QUALITY, 85),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420),
]


def write_set(name: str, photos: Path, parent: Path) -> Path:
    count, size = SETS[name]
    folder = parent / name
    folder.mkdir(parents=True, exist_ok=True)
    for index, photo in enumerate(sorted(photos.glob("*.jpg"))[:count]):
        data = photo.read_bytes()
        if name != "originals":
            pixels = cv2.imread(str(photo))
            if size:
                # Grain, since an enlarged photo is otherwise far easier to decode than a real one.
                grain = np.random.default_rng(index).integers(
                    0, 14, (size[1], size[0], 1), np.uint8
                )
                pixels = cv2.add(
                    cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC), grain.repeat(3, 2)
                )
            data = cv2.imencode(".jpg", pixels, _AS_CAMERAS_DO)[1].tobytes()
        (folder / f"{index}.jpg").write_bytes(data)
    return folder
