import numpy as np
import pytest

from fusedet.vision import drawing


@pytest.mark.parametrize(("height", "width"), [(60, 90), (480, 640), (3000, 4000)])
@pytest.mark.parametrize("corner", [0, 0.9])
def test_a_label_is_on_the_image_and_grows_with_it(height, width, corner):
    pixels = np.full((height, width, 3), 255, np.uint8)
    rows = np.array([[corner * width, corner * height, width, height, 0.87, 0]])
    drawn = np.asarray(drawing.draw_detections(pixels, rows, ["Dog"]))
    down, across = np.nonzero(drawn.max(axis=2) < 128)  # the letters
    assert np.ptp(down) >= max(9, height / 70) and np.ptp(across) > 3 * np.ptp(down)
    assert drawn.shape == pixels.shape and pixels.min() == 255


@pytest.mark.parametrize("size", [(1, 1), (1, 5000)])
def test_any_size_can_be_drawn_on(size):
    rows = np.array([[0, 0, 0.2, 0.2, 1, 0]])
    assert np.asarray(drawing.draw_detections(np.zeros((*size, 3), "u1"), rows, ["a\nb"])).any()
