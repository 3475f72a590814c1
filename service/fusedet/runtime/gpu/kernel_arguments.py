"""The structs of kernels/letterbox.cu and kernels/gather.cu."""

import numpy as np

PICTURE = np.dtype([("pixels", "u8"), ("geometry", "i4", (7,)), ("slot", "i4")], align=True)
LETTERBOX = np.dtype(
    [("pictures", "u8"), ("out", "u8"), ("width", "i4"), ("height", "i4"), ("packed", "i4")],
    align=True,
)
GATHER = np.dtype(
    [(name, "u8") for name in ("selected", "boxes", "scores", "max_det", "counts", "detections")]
    + [(name, "i4") for name in ("rows", "words_per_index", "slotted", "candidates", "classes")],
    align=True,
)
