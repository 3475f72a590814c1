import numpy as np
import pytest
from faster_coco_eval.core import mask as coco_mask

from fusedet.vision.rle import decode_mask, decode_runs, encode_runs


@pytest.mark.parametrize("filled", [0, 0.0001, 0.02, 0.5, 1])
def test_the_text_is_cocos(filled):
    mask = np.random.default_rng(0).random((300, 700)) < filled
    text = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    np.testing.assert_array_equal(decode_mask(text, 300, 700), mask)
    assert encode_runs(decode_runs(text)) == text


def test_the_runs_of_a_huge_image():
    runs = np.array([0, 2**31, 15, 16, 2**27, 1, 17])
    np.testing.assert_array_equal(decode_runs(encode_runs(runs)), runs)
