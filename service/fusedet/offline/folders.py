"""The formats of `fusedet detect` that are a file for each input: YOLO text, annotated copies."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fusedet.errors import FusedetError
from fusedet.library.detections import Detections, to_rows
from fusedet.library.images import load_image
from fusedet.offline.sources import Item
from fusedet.offline.task import Finished, Format
from fusedet.repository.files import writing_to
from fusedet.vision.decoding import decode_file
from fusedet.vision.drawing import draw_detections, encode_picture


class _Folder(Format[Finished]):
    def __init__(self, names: Sequence[str], output: Path) -> None:
        super().__init__(names, output)
        self._folder, self._taken = output, set[str]()

    def _claim(self, item: Item, ending: str) -> str:
        """Mirrors the inputs' names. Where two would meet, the second gets a number."""
        stem = os.path.join(self._folder, os.path.splitext(item.source.name)[0])
        name, number = stem + ending, 1
        while name in self._taken:
            name = f"{stem}-{(number := number + 1)}{ending}"
        self._taken.add(name)
        return name


class YoloText(_Folder[None]):
    """Lines of class, centre and size, as shares of the picture: the form that training reads."""

    def placed(self, item: Item) -> Item:
        ending = ".txt" if item.frame is None else f"_{item.frame:06}.txt"
        return item._replace(output=self._claim(item, ending))

    def finish(self, item: Item, found: Detections) -> None:
        height, width = found.shape
        lines = (
            f"{class_id} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
            f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
            for class_id, _, _, (x1, y1, x2, y2) in found
        )
        _write_file(item.output, "".join(lines).encode())

    def write(self, results: Iterable[tuple[Item, None]]) -> None:
        with writing_to(self._folder):
            for _ in results:  # `finish` has written each.
                pass


class AnnotatedCopies(_Folder[np.ndarray | None]):
    """`finish` writes a picture itself, and returns a video's frame, to be written in order."""

    draws = True

    def placed(self, item: Item) -> Item:
        if item.frame is not None:
            return item
        ending = ".png" if item.source.name.lower().endswith(".png") else ".jpg"
        return item._replace(output=self._claim(item, ending))

    def finish(self, item: Item, found: Detections) -> np.ndarray | None:
        if item.pixels is not None:
            frame = draw_detections(item.pixels, to_rows(found), self._names)
            return cv2.cvtColor(np.asarray(frame), cv2.COLOR_RGB2BGR)
        data = load_image(item.source.path)
        assert isinstance(data, bytes)
        picture = draw_detections(decode_file(data), to_rows(found), self._names)
        is_png = item.output.endswith(".png")
        _write_file(item.output, encode_picture(picture, "png" if is_png else "jpeg"))
        return None

    def write(self, results: Iterable[tuple[Item, np.ndarray | None]]) -> None:
        frames = ((item, frame) for item, frame in results if frame is not None)
        with writing_to(self._folder):
            for _, video in itertools.groupby(frames, lambda each: id(each[0].source)):
                self._write_video(video)

    def _write_video(self, frames: Iterable[tuple[Item, np.ndarray]]) -> None:
        video = cv2.VideoWriter()
        try:
            for item, frame in frames:
                if not video.isOpened():
                    self._open_video(video, item, (frame.shape[1], frame.shape[0]))
                video.write(frame)
        finally:
            video.release()

    def _open_video(self, video: cv2.VideoWriter, item: Item, size: tuple[int, int]) -> None:
        output = self._claim(item, ".mp4")
        os.makedirs(os.path.dirname(output), exist_ok=True)
        rate = item.frame_rate if 0 < item.frame_rate <= 1000 else 25
        if not video.open(os.path.abspath(output), cv2.VideoWriter.fourcc(*"mp4v"), rate, size):
            raise FusedetError(f"Cannot write {output}. Check that the folder is writable.")


def _write_file(path: str, content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(content)


FOLDERS: dict[str, type[_Folder[Any]]] = {"yolo": YoloText, "annotated": AnnotatedCopies}
