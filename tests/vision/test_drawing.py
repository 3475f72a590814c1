import numpy as np
import pytest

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


def test_thick_frames_have_the_pixels_of_pillows_own(monkeypatch):
    boxes = [(100.7, 200.2, 1900.5, 2500.9), (0, 0, 3000, 3000), (700, 900, 712, 2000)]
    found, pixels = [(0, "a", 0.5, box) for box in boxes], np.zeros((3000, 3000, 3), np.uint8)
    ours = drawing.draw_detections(pixels, found)
    monkeypatch.setattr(drawing, "_THICK_FRAME", 99)
    assert ours.getpixel((108, 1000)) != (0, 0, 0) and ours == drawing.draw_detections(
        pixels, found
    )
