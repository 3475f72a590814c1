"""Chooses each file's `image_id` in COCO results."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from fusedet.offline.failures import as_text
from fusedet.offline.sources import Source

ImageId = int | str
FRAME_ID = re.compile(r"(.*)_([0-9]{6,})", re.DOTALL)  # a video's id, and the frame


def stem_id(source: Source) -> ImageId:
    """The id that a file's stem gives. For a video, it is the prefix of the frames' ids."""
    stem = as_text(os.path.splitext(source.name)[0])
    is_number = stem.isascii() and stem.isdigit() and len(stem) < 19
    return int(stem) if is_number and not source.is_video else stem


def ids_for_clashes(sources: Sequence[Source]) -> dict[str, str]:
    """Maps the path of each file whose stem id is not unique to an id made from that path."""
    images: dict[ImageId, list[str]] = defaultdict(list)
    videos: dict[ImageId, list[str]] = defaultdict(list)
    for source in sources:
        (videos if source.is_video else images)[stem_id(source)].append(source.path)
    # Images that were extracted from a video often have the same names as its frames' ids.
    like_frames = {
        found[1] for each in (images if videos else ()) if (found := FRAME_ID.fullmatch(str(each)))
    }
    clashing = [paths for paths in images.values() if len(paths) > 1 and len(set(paths)) > 1]
    clashing += [
        paths for stem, paths in videos.items() if len(set(paths)) > 1 or stem in like_frames
    ]
    ids: dict[str, str] = {}
    taken = {*images, *videos, *like_frames} if clashing else set()
    for path in dict.fromkeys(path for paths in clashing for path in paths):
        name, number = as_text(path), 1
        while name in taken:
            name = f"{as_text(path)}-{(number := number + 1)}"
        taken.add(name)
        ids[path] = name
    return ids
