"""COCO's run-length encoding of masks, in the text form that pycocotools reads.

The runs go down each column in turn, and the first is of background.
"""

import numpy as np

_FIRST_CHARACTER = ord("0")
_DIGITS = 7  # Each character holds five bits, and a length has at most 32.


def encode_runs(runs: np.ndarray) -> str:
    """From the fourth on, a run is stored as its difference from the last one of its kind."""
    values = runs.astype(np.int64)
    values[3:] -= runs[1:-2]
    magnitudes = np.where(values < 0, ~values, values)
    lengths = 1 + np.searchsorted(16 << 5 * np.arange(_DIGITS - 1), magnitudes, "right")
    ends = lengths.cumsum()
    places = np.arange(ends[-1]) - (ends - lengths).repeat(lengths)
    characters = (values.repeat(lengths) >> 5 * places & 31 | 32).astype(np.uint8)
    characters[ends - 1] -= 32  # That bit says that another character follows.
    return (characters + _FIRST_CHARACTER).tobytes().decode()


def decode_runs(text: str) -> np.ndarray:
    characters = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    ends = np.flatnonzero(characters < 32) + 1
    lengths = np.diff(ends, prepend=0)
    places = np.arange(len(characters)) - (ends - lengths).repeat(lengths)
    runs = np.add.reduceat((characters & 31) << 5 * places, ends - lengths)
    runs -= (characters[ends - 1] >= 16) * (1 << 5 * lengths)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def decode_mask(text: str, height: int, width: int) -> np.ndarray:
    runs = decode_runs(text)
    return (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(width, height).T
