import subprocess
import sys

import numpy as np
import pytest

from fusedet.repository.files import build_lock
from fusedet.vision.bytetrack import MAX_FRAMES_LOST, ByteTracker
from tests.support.crowds import crowd, id_switches
from tests.support.data import CACHE

STRONG = 0.25


def follow(tracker, left, score=0.9, frames=1):
    """The id of one box, which is 40 pixels wide."""
    return tracker.update(np.array([[left, 0.0, left + 40, 100]]), np.array([score]), frames)[0]


def see_nothing(tracker, frames):
    for _ in range(frames):
        assert not len(tracker.update(np.empty((0, 4)), np.empty(0)))


def walking(steps=20, speed=10):
    tracker = ByteTracker(STRONG)
    assert {follow(tracker, speed * step) for step in range(steps)} == {1}
    return tracker


def test_a_weak_box_continues_a_track_but_starts_none():
    tracker = walking()
    assert [follow(tracker, 200, 0.15), follow(tracker, 900, 0.15)] == [1, 0]


@pytest.mark.parametrize(("hidden", "track"), [(MAX_FRAMES_LOST, 1), (MAX_FRAMES_LOST + 1, 2)])
def test_a_hidden_object_is_found_where_its_speed_took_it(hidden, track):
    see_nothing(tracker := walking(), hidden)
    assert follow(tracker, 200 + 10 * hidden) == track


def test_dropped_frames_count_as_time():
    assert follow(walking(), 270, frames=8) == 1
    assert follow(walking(), 270) == 2


def test_a_box_that_was_seen_once_leaves_no_track():
    see_nothing(tracker := ByteTracker(STRONG), 1)
    assert follow(tracker, 0) == 1
    see_nothing(tracker, 1)
    assert follow(tracker, 0) == 2


def test_ids_are_never_used_again():
    (tracker := walking()).forget()
    assert follow(tracker, 200) == 2


@pytest.mark.filterwarnings("error")
def test_boxes_with_no_area():
    tracker, boxes = ByteTracker(STRONG), np.array([[5.0, 5, 5, 5], [0, 9, 50, 9], [0, 0, 9, 9]])
    for _ in range(3):
        ids = tracker.update(boxes, np.ones(3))
        assert ids.all() and ids[2] == 3


@pytest.fixture
def trackers(monkeypatch):
    """Roboflow's library. Its requirements would replace the headless OpenCV."""
    pytest.importorskip("supervision")
    with build_lock(CACHE / "trackers"):
        if not (folder := CACHE / "trackers-2.6.1").exists():
            command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder]
            done = subprocess.run([*command, "trackers==2.6.1"], capture_output=True, text=True)
            if done.returncode:
                pytest.skip(f"pip cannot install trackers: {done.stderr[-200:]}")
    monkeypatch.syspath_prepend(folder)
    return pytest.importorskip("trackers")


def test_a_crowd_is_followed_as_the_trackers_library_follows_it(trackers):
    import supervision

    ours = ByteTracker(STRONG)
    theirs = trackers.ByteTrackTracker(
        track_activation_threshold=STRONG, high_conf_det_threshold=STRONG, minimum_iou_threshold=0.2
    )
    people, our_ids, their_ids = [], [], []
    for boxes, scores, identities in crowd(people=40, frames=150):
        rows, shown = np.arange(len(boxes)), scores >= STRONG
        tracked = theirs.update(supervision.Detections(boxes, confidence=scores, class_id=rows))
        people.append(identities[shown])
        our_ids.append(ours.update(boxes, scores)[shown])
        their_ids.append(tracked.tracker_id[tracked.class_id.argsort()][shown] + 1)
    switches = [id_switches(zip(people, ids, strict=True)) for ids in (our_ids, their_ids)]
    assert switches[0] <= switches[1] + 2 < 20
    # Each of our tracks is, nearly throughout, one track of theirs.
    pairs = np.array([np.concatenate(our_ids), np.concatenate(their_ids)])
    pairs = pairs[:, pairs[1] > 0]
    agreed = sum(np.bincount(pairs[1, pairs[0] == each]).max() for each in set(pairs[0]))
    assert agreed > 0.95 * pairs.shape[1] > 5000
