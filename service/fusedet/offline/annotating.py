"""Writes copies of pictures and videos with their boxes and labels."""

import itertools
import os
from collections.abc import Iterable

import cv2
import numpy as np

from fusedet.errors import FusedetError
from fusedet.library.detections import Detections, to_rows
from fusedet.library.images import load_image
from fusedet.offline.folders import FolderFormat, write_file
from fusedet.offline.sources import Item
from fusedet.repository.files import writing_to
from fusedet.vision.decoding import decode_file
from fusedet.vision.drawing import draw_detections, encode_picture


class AnnotatedCopies(FolderFormat[np.ndarray | None]):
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
        write_file(item.output, encode_picture(picture, "png" if is_png else "jpeg"))
        return None

    def write(self, results: Iterable[tuple[Item, np.ndarray | None]]) -> None:
        frames = ((item, frame) for item, frame in results if frame is not None)
        with writing_to(self._output):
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
