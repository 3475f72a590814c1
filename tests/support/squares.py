"""Frames of moving squares, and a detector that really finds them."""

import av
import numpy as np

from fusedet.graph.writer import Writer

SIDE = 16


def square_finder():
    """Finds one red and one green square. A square's confidence is its brightness."""
    w, contrast = Writer(), np.array([[1.0, -1, 0], [-1, 1, 0]]).reshape(2, 3, 1, 1)
    colours = w.op("Reshape", w.op("Conv", "images", contrast), [1, 2, 64 * 64])
    mask = w.op("Cast", w.op("Greater", colours, 0.08), to=1)
    area = w.op("Add", w.op("ReduceSum", mask, [2]), 0.001)
    places = np.indices((64, 64)).reshape(2, -1)[::-1].T + 0.5
    centres = w.op("Transpose", w.op("Div", w.op("MatMul", mask, places), area), perm=[0, 2, 1])
    boxes = w.op("Pad", centres, [0, 0, 0, 0, 2, 0], float(SIDE))
    brightness = w.op("Div", w.op("ReduceSum", w.op("Mul", colours, mask), [2]), area)
    scores = w.op("Clip", w.op("Mul", brightness, np.eye(2)), 0.001, 0.999)
    logits = w.op("Log", w.op("Div", scores, w.op("Sub", 1.0, scores)))
    output = w.op("Concat", boxes, w.op("Sigmoid", logits), axis=1)
    model = w.model({"images": [1, 3, 64, 64]}, {output: None})
    model.metadata_props.add(key="names", value="{0: 'red', 1: 'green'}")
    return model


def red_left(index):
    """The red square goes to and fro, 2 pixels at a time."""
    return 44 - 2 * abs(index % 40 - 20)


def squares(index, red=255, size=64):
    pixels, left = np.zeros((64, 64, 3), np.uint8), red_left(index)
    pixels[8 : 8 + SIDE, left : left + SIDE, 0] = red
    pixels[40 : 40 + SIDE, 24 : 24 + SIDE, 1] = 200
    return pixels.repeat(size // 64, 0).repeat(size // 64, 1)


def write_squares(path, frames, rate=25, codec="libx264", kind=None, **options):
    """A key frame every ten frames, and no B-frames unless `options` ask for them."""
    with av.open(str(path), "w", kind) as file:
        track = file.add_stream(codec, rate, {"g": "10", "bf": "0", "qp": "10", **options})
        track.height, track.width = frames[0].shape[:2]
        for pixels in frames:
            file.mux(track.encode(av.VideoFrame.from_ndarray(pixels)))
        file.mux(track.encode(None))
    return path
