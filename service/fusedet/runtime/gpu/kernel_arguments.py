"""The structs of the kernels that NVRTC compiles."""

import numpy as np

PICTURE = np.dtype([("pixels", "u8"), ("geometry", "i4", (7,)), ("slot", "i2"), ("colours", "i2")])
CENTRE_CROP = np.dtype(
    [("pictures", "u8"), ("out", "u8"), ("width", "i4"), ("height", "i4"), ("cubic", "i4")]
    + [(name, "f4", (3,)) for name in ("mean", "deviation")],
    align=True,
)
LETTERBOX = np.dtype(
    [("pictures", "u8"), ("out", "u8"), ("width", "i4"), ("height", "i4"), ("packed", "i4")],
    align=True,
)
GATHER = np.dtype(
    [(name, "u8") for name in ("selected", "boxes", "scores", "extras", "max_det")]
    + [(name, "u8") for name in ("counts", "detections")]
    + [(name, "i4") for name in ("rows", "words_per_index", "slotted", "candidates", "classes")]
    + [("extra_width", "i4")],
    align=True,
)
ROTATED_NMS = np.dtype(
    [(name, "u8") for name in ("boxes", "scores", "extras", "conf", "iou", "agnostic")]
    + [(name, "u8") for name in ("class_mask", "counts", "contenders", "selected")]
    + [(name, "i4") for name in ("anchors", "classes")],
    align=True,
)
RENDER_MASKS = np.dtype(
    [(name, "u8") for name in ("jobs", "prototypes", "detections", "bits")]
    + [(name, "i4") for name in ("channels", "height", "width", "stride")],
    align=True,
)
TRACE_OUTLINES = np.dtype([(name, "u8") for name in ("jobs", "bits", "out", "points")])
SCAN = np.dtype([("file", "u8"), ("size", "i4"), ("unsound", "i4")])
CHECK_SCAN = np.dtype([("scans", "u8")])
JPEG = np.dtype(
    [(name, "u8") for name in ("file", "pixels", "workspace")]
    + [(name, "i4") for name in ("size", "width", "height")],
    align=True,
)
DECODE_JPEG = np.dtype([("jpegs", "u8"), ("unsound", "u8")])
DRAWING = np.dtype([("marks", "u8"), ("count", "i4")], align=True)
DRAW = np.dtype([("pictures", "u8"), ("drawings", "u8")])
CODING = np.dtype([("steps", "u4", (64,)), ("codes", "u4", (2, 256))])
ENCODE_JPEG = np.dtype(
    [(name, "u8") for name in ("pictures", "codings", "blocks", "used", "out", "spans")]
    + [("capacity", "i4")],
    align=True,
)
