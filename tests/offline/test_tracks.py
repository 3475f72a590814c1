import csv
import io
import json

import av
import numpy as np
import pytest

from tests.support.images import encode
from tests.support.networks import saved
from tests.support.squares import red_left, square_finder, squares, write_squares


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return saved(square_finder(), tmp_path_factory.mktemp("model"))


@pytest.fixture
def clip(tmp_path):
    return write_squares(tmp_path / "clip.mp4", [squares(index) for index in range(12)], bf="2")


def output(detect, *arguments):
    done = detect(*arguments)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def ids_by_frame(detect, *arguments):
    lines = output(detect, *arguments, "--track", "--format", "jsonl").splitlines()
    return [{r["name"]: r["track_id"] for r in json.loads(line)["results"]} for line in lines]


def test_tracking_only_adds_ids_and_they_start_again_in_each_video(detect, clip):
    plain = output(detect, clip, "--format", "jsonl").splitlines()
    tracked = output(detect, clip, "--format", "jsonl", "--track").splitlines()
    for before, after in zip(map(json.loads, plain), map(json.loads, tracked), strict=True):
        assert [each.pop("track_id") for each in after["results"]] == [1, 2]
        assert after == before
    other = write_squares(clip.with_name("other.mp4"), [squares(0, red=0)] * 2)
    assert ids_by_frame(detect, clip, other)[11:] == [{"red": 1, "green": 2}, *[{"green": 1}] * 2]


def test_boxes_below_conf_keep_a_track_alive_unseen(detect, tmp_path):
    def with_gap(red):
        frames = [squares(index, 255 if index in (0, 1, 2, 45) else red) for index in range(46)]
        return ids_by_frame(detect, write_squares(tmp_path / "gap.mp4", frames), "--conf", 0.5)

    faint = with_gap(red=45)
    assert faint[3:45] == [{"green": 2}] * 42 and faint[45] == {"red": 1, "green": 2}
    assert with_gap(red=0)[45] == {"red": 3, "green": 2}


def test_mot_counts_frames_from_one_and_gives_sizes(detect, clip):
    rows = np.loadtxt(io.StringIO(output(detect, clip, "--format", "mot")), delimiter=",")
    expected = [[index + 1, 1, red_left(index), 8, 16, 16, 1, -1, -1, -1] for index in range(12)]
    assert rows.shape == (24, 10)
    np.testing.assert_allclose(rows[::2, :6], np.array(expected)[:, :6], atol=0.9)
    np.testing.assert_allclose(rows[::2, 6:], np.array(expected)[:, 6:], atol=0.25)


def test_a_folder_is_a_video_in_the_order_of_its_numbers(detect, tmp_path):
    (folder := tmp_path / "img1").mkdir()
    for index in range(12):
        content = b"damaged" if index == 4 else encode(squares(index))
        (folder / f"frame{index + 1}.png").write_bytes(content)
    done = detect(folder, "--format", "mot", "--classes", "red")
    rows = np.loadtxt(io.StringIO(done.stdout), delimiter=",")[:, :3].tolist()
    assert rows == [[index + 1, 1, red_left(index)] for index in range(12) if index != 4]
    assert done.exit_code == 1 and "frame5.png" in done.stderr


def test_every_format_has_the_ids(detect, clip, tmp_path):
    def tracked(kind, *more):
        return output(detect, clip, "--track", "--format", kind, *more)

    assert [row["track_id"] for row in csv.DictReader(io.StringIO(tracked("csv")))] == [*"12"] * 12
    nothing = next(csv.DictReader(io.StringIO(tracked("csv", "--conf", 1))))
    assert nothing["track_id"] == nothing["name"] == ""
    assert [entry["track_id"] for entry in json.loads(tracked("coco"))] == [1, 2] * 12
    table = [line.split()[:2] for line in tracked("table").splitlines()]
    assert table[:3] == [["Track", "Class"], ["1", "red"], ["2", "green"]]
    tracked("yolo", "-o", "labels")
    assert np.loadtxt(tmp_path / "labels/clip_000011.txt")[:, 5].tolist() == [1, 2]

    def last_frame(folder):
        with av.open(tmp_path / folder / "clip.mp4") as video:
            *_, last = frames = list(video.decode())
        return len(frames), last.to_ndarray().tobytes()

    tracked("annotated", "-o", "ids")
    output(detect, clip, "--format", "annotated", "-o", "scores")
    assert last_frame("ids")[0] == 12 and last_frame("ids") != last_frame("scores")


def test_what_cannot_be_tracked_is_refused(detect, clip, tmp_path):
    done = detect(clip, clip, "--format", "mot", "-o", "tracks.txt")
    assert done.exit_code == 1 and "but there are 2" in done.stderr
    assert not (tmp_path / "tracks.txt").exists()
    done = detect(clip, "--track", "-o", "a.jsonl", "--resume")
    assert done.exit_code == 2 and "Tracks cannot be resumed" in done.stderr
