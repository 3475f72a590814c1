import numpy as np
import pytest
from PIL import Image, ImageDraw

from fusedet.vision import drawing


@pytest.mark.parametrize(("height", "width"), [(60, 90), (480, 640), (3000, 4000)])
@pytest.mark.parametrize("corner", [0, 0.9])
def test_a_label_is_on_the_image_and_grows_with_it(height, width, corner):
    pixels = np.full((height, width, 3), 255, np.uint8)
    found = [(0, "Dog", 0.87, (corner * width, corner * height, width, height))]
    drawn = np.asarray(drawing.draw_detections(pixels, found))
    down, across = np.nonzero(drawn.max(axis=2) < 128)  # the letters
    assert np.ptp(down) >= max(9, height / 70) and np.ptp(across) > 3 * np.ptp(down)
    assert drawn.shape == pixels.shape and pixels.min() == 255


@pytest.mark.parametrize("size", [(1, 1), (1, 5000)])
def test_any_size_can_be_drawn_on(size):
    found = [(0, "a\nb", 1, (0, 0, 0.2, 0.2))]
    assert np.asarray(drawing.draw_detections(np.zeros((*size, 3), "u1"), found)).any()


@pytest.mark.parametrize(("side", "thickness"), [(600, 2), (3000, 9)])
def test_a_frame_has_the_pixels_of_pillows_own(side, thickness):
    box, expected = (100.7, 200.2, 590.5, 450.9), Image.new("RGB", (side, side))
    ours = drawing.draw_detections(np.asarray(expected), [(0, "a", 0.5, box)])
    draw = ImageDraw.Draw(expected)
    draw.rectangle((100, 200, 589, 449), None, drawing.class_colour(0), thickness)
    np.testing.assert_array_equal(np.asarray(ours)[200:], np.asarray(expected)[200:])
