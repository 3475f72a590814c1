"""The formats of `fusedet detect` that are a file for each input: YOLO text, annotated copies."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from fusedet.errors import FusedetError, Refusal
from fusedet.library.detections import Detections, to_rows
from fusedet.library.images import load_image
from fusedet.offline.listings import Results
from fusedet.offline.sources import Item, Report, Source
from fusedet.scheduling.machine import usable_cores
from fusedet.vision.decoding import decode_file
from fusedet.vision.drawing import draw_detections, encode_picture


class _Names:
    """Mirrors the inputs' names. Where two would meet, the second gets a number."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._taken = folder, set[str]()
        self._made: set[str] = set()

    def claim(self, source: Source, ending: str) -> str:
        stem = os.path.join(self._folder, os.path.splitext(source.name)[0])
        names = (f"{stem}{f'-{n}' if n > 1 else ''}{ending}" for n in itertools.count(1))
        self._taken.add(name := next(each for each in names if each not in self._taken))
        if (parent := os.path.dirname(name)) not in self._made:
            os.makedirs(parent, exist_ok=True)
            self._made.add(parent)
        return name


def write_yolo(results: Results, _names: Sequence[str], folder: Path, _report: Report) -> None:
    """Lines of class, centre and size, as shares of the picture: the form that training reads."""
    files = _Names(folder)
    for item, found in results:
        height, width = found.shape
        lines = (
            f"{class_id} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
            f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
            for class_id, _, _, (x1, y1, x2, y2) in found
        )
        ending = ".txt" if item.frame is None else f"_{item.frame:06}.txt"
        Path(files.claim(item.source, ending)).write_text("".join(lines))


def write_annotated(results: Results, names: Sequence[str], folder: Path, report: Report) -> None:
    files, cores, drawing = _Names(folder), usable_cores(), deque[tuple[str, Future[None]]]()

    def finish_oldest() -> None:
        path, drawn = drawing.popleft()
        try:
            drawn.result()
        except Refusal as error:
            report(path, str(error))

    with ThreadPoolExecutor(cores) as threads:
        for _, group in itertools.groupby(results, lambda result: id(result[0].source)):
            item, found = first = next(frames := iter(group))
            if item.frame is not None:
                _write_video(
                    files.claim(item.source, ".mp4"), itertools.chain([first], frames), names
                )
                continue
            output = files.claim(
                item.source, ".png" if item.source.name.lower().endswith(".png") else ".jpg"
            )
            drawing.append(
                (item.source.path, threads.submit(_write_picture, output, item, found, names))
            )
            if len(drawing) > 2 * cores:
                finish_oldest()
        while drawing:
            finish_oldest()


def _write_picture(output: str, item: Item, found: Detections, names: Sequence[str]) -> None:
    data = load_image(item.source.path)
    assert isinstance(data, bytes)
    picture = draw_detections(decode_file(data), to_rows(found), names)
    Path(output).write_bytes(encode_picture(picture, "png" if output.endswith(".png") else "jpeg"))


def _write_video(
    output: str, frames: Iterable[tuple[Item, Detections]], names: Sequence[str]
) -> None:
    video = cv2.VideoWriter()
    try:
        for item, found in frames:
            assert item.pixels is not None
            if not video.isOpened():
                codec, rate = (
                    cv2.VideoWriter.fourcc(*"mp4v"),
                    item.frame_rate if 0 < item.frame_rate <= 1000 else 25,
                )
                if not video.open(os.path.abspath(output), codec, rate, found.shape[::-1]):
                    raise FusedetError(f"Cannot write {output}. Check that the folder is writable.")
            drawn = np.asarray(draw_detections(item.pixels, to_rows(found), names))
            video.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))
    finally:
        video.release()


FOLDERS = {"yolo": write_yolo, "annotated": write_annotated}
