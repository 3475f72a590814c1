import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fusedet.spec.model import NmsParams
from fusedet.vision.tiling import Window, cut_windows, merge_windows

SIDES = st.integers(1, 30_000)
WINDOWS = [Window(0, 0, 1000, 600), Window(0, 0, 600, 600), Window(400, 0, 1000, 600)]


@given(SIDES, SIDES, st.integers(1, 64))
def test_tiles_cover_the_image_overlap_and_keep_to_the_limit(height, width, most):
    whole, *tiles = cut_windows((height, width), (384, 640), most)
    assert whole == (0, 0, width, height) and len(tiles) <= most and len(tiles) != 1
    for length, spans in ((width, {t[::2] for t in tiles}), (height, {t[1::2] for t in tiles})):
        starts, ends = zip(*sorted(spans or [(0, length)]), strict=True)
        assert (starts[0], ends[-1]) == (0, length)
        assert all(
            end - start >= 0.24 * ends[0] for start, end in zip(starts[1:], ends, strict=False)
        )


def test_tiles_have_the_models_size_while_the_limit_allows():
    tiles = cut_windows((1920, 1920), (640, 640))[1:]
    assert len(tiles) == 16 and {(t.right - t.left, t.bottom - t.top) for t in tiles} == {
        (640, 640)
    }
    assert len(cut_windows((480, 640), (640, 640))) == 1


def merged(*found, **parameters):
    rows = [np.array(each, float).reshape(-1, 6) for each in found]
    return merge_windows(WINDOWS, rows, NmsParams(**parameters)).tolist()


def test_an_object_in_the_overlap_is_kept_once():
    assert merged([], [450, 10, 500, 60, 0.8, 1], [51, 10, 100, 60, 0.9, 1]) == [
        [451, 10, 500, 60, 0.9, 1]
    ]


def test_the_whole_of_an_object_replaces_its_cut_parts():
    whole = [200, 100, 900, 300, 0.5, 0]
    assert merged(whole, [200, 100, 600, 300, 0.9, 0], [0, 100, 500, 300, 0.8, 0]) == [whole]


def test_other_classes_and_one_windows_own_boxes_stay():
    first, second = [450, 10, 500, 60, 0.8, 1], [450, 10, 500, 61, 0.7, 1]
    found = [], [first, second], [50, 10, 100, 60, 0.6, 2]
    assert len(merged(*found)) == 3 and merged(*found, agnostic_nms=True) == [first, second]
    assert merged(*found, max_det=1) == [first] and merged([], [], []) == []


def test_a_cut_piece_of_a_found_object_is_no_object_of_another_class():
    bus, train = [200, 100, 900, 300, 0.9, 5], [210, 100, 600, 290, 0.6, 6]
    assert merged(bus, train, []) == [bus]
    assert merged([], train, []) == [train]


def test_objects_inside_or_beside_a_found_one_stay():
    bus = [200, 100, 900, 300, 0.7, 5]
    passenger, surer = [300, 120, 340, 180, 0.3, 0], [500, 120, 600, 280, 0.8, 0]
    beside = [500, 250, 600, 500, 0.4, 2]
    assert merged(bus, [surer, beside, passenger], []) == [surer, bus, beside, passenger]


def test_only_a_faint_box_of_the_same_class_is_a_piece_with_no_seam():
    adult = [100, 100, 300, 500, 0.9, 0]
    child, leg = [150, 300, 250, 500, 0.5, 0], [110, 400, 150, 490, 0.26, 0]
    assert merged(adult, [child, leg], []) == [adult, child]
