import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fusedet.runtime.cpu.gather import gather
from fusedet.vision.geometry import place_image, to_image

sides, inputs = st.integers(1, 20_000), st.integers(1, 60).map(lambda strides: 32 * strides)


@given(sides, sides, inputs, inputs)
def test_an_image_is_centred_and_fills_one_side(width, height, input_width, input_height):
    fit = place_image(width, height, input_width, input_height)
    assert input_width - fit.fit_width - 2 * fit.left in (0, 1) and fit.left >= 0
    assert input_height - fit.fit_height - 2 * fit.top in (0, 1) and fit.top >= 0
    assert fit.fit_width == input_width or fit.fit_height == input_height
    assert abs(fit.fit_width * height - fit.fit_height * width) <= max(width, height)


@given(sides, sides, inputs, inputs, st.lists(st.floats(-1, 2), min_size=4, max_size=4))
def test_boxes_come_back_to_the_image_and_are_clipped(
    width, height, input_width, input_height, shares
):
    fit = place_image(width, height, input_width, input_height)
    corners = np.multiply(shares, (fit.fit_width, fit.fit_height) * 2) + np.array(
        (fit.left, fit.top) * 2
    )
    expected = [*np.clip(shares, 0, 1) * np.array((width, height) * 2), 0.5, 7]
    np.testing.assert_allclose(
        to_image(np.array([[*corners, 0.5, 7]]), fit)[0], expected, atol=1e-6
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
