import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fusedet.runtime.cpu.gather import gather
from fusedet.vision.boxes import Boxes
from fusedet.vision.geometry import place_image

sides, inputs = st.integers(1, 20_000), st.integers(1, 60).map(lambda strides: 32 * strides)


@given(sides, sides, inputs, inputs)
def test_an_image_is_centred_and_fills_one_side(width, height, input_width, input_height):
    fit = place_image(width, height, input_width, input_height)
    assert input_width - fit.resized_width - 2 * fit.left in (0, 1) and fit.left >= 0
    assert input_height - fit.resized_height - 2 * fit.top in (0, 1) and fit.top >= 0
    assert fit.resized_width == input_width or fit.resized_height == input_height
    assert abs(fit.resized_width * height - fit.resized_height * width) <= max(width, height)


@given(sides, sides, inputs, inputs, st.lists(st.floats(-1, 2), min_size=4, max_size=4))
def test_boxes_come_back_to_the_image_and_are_clipped(
    width, height, input_width, input_height, shares
):
    fit = place_image(width, height, input_width, input_height)
    corners = np.multiply(shares, (fit.resized_width, fit.resized_height) * 2) + np.array(
        (fit.left, fit.top) * 2
    )
    expected = np.clip(shares, 0, 1) * np.array((width, height) * 2)
    output = np.array([*corners, 0.5, 7], np.float32).data.cast("B")
    for count in 1, 3:
        found = Boxes.in_images([output] * count, [fit] * count)
        np.testing.assert_allclose(found.corners, [expected] * count, atol=0.01)
        assert (found.confidences.tolist(), found.class_ids.tolist()) == (
            [0.5] * count,
            [7] * count,
        )


@given(
    st.sets(st.tuples(st.integers(0, 2), st.integers(0, 19))),
    st.lists(st.integers(1, 25), min_size=3, max_size=3),
)
def test_gathering_gives_each_image_its_own_best_rows(chosen, limits):
    random = np.random.default_rng(0)
    boxes, scores = random.random((3, 20, 4), "f4"), random.random((3, 20, 5), "f4")
    selected = np.array([(image, 0, box) for image, box in chosen], np.int64).reshape(-1, 3)
    counts, rows = gather(selected, boxes, scores, np.array(limits))
    for image, actual in enumerate(np.split(rows, counts.cumsum()[:-1])):
        own = [
            [*boxes[i, b], scores[i, b].max(), scores[i, b].argmax()]
            for i, b in chosen
            if i == image
        ]
        assert actual.tolist() == sorted(own, key=lambda row: -row[4])[: limits[image]]
