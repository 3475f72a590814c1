import json
import socket
import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from fusedet.core.errors import BadVideo
from fusedet.offline.sources import Source, iter_items
from fusedet.offline.upright import orientation_of
from fusedet.offline.video_reader import VideoReader
from tests.support import data
from tests.support.videos import (
    RED,
    index_of,
    packets_of,
    picture,
    set_matrix,
    spoil_packet,
    write_video,
)

STEADY = [index / 25 for index in range(30)]
VARYING = [*range(0, 600, 40), *range(600, 5700, 340)]


def read(path):
    problems = []
    sources = [Source(str(path), path.name)]
    items = list(iter_items(sources, lambda _, problem: problems.append(problem), lambda _: None))
    return items, problems


def times_of(items):
    return [item.timing.time for item in items]


def copy_of(detect, path):
    done = detect(path, "--format", "annotated", "-o", "drawn", "--conf", 1)
    assert done.exit_code == 0, done.stderr
    return path.parent / "drawn" / f"{path.stem}.mp4"


@pytest.mark.parametrize(
    ("name", "codec", "details"),
    [
        ("plain.mp4", "libx264", {}),
        ("fragments.mp4", "libx264", {"muxing": {"movflags": "frag_keyframe+empty_moov"}}),
        ("long-sound.mkv", "libx264", {"sound": ("aac", 0, 4)}),
        ("long-sound.mp4", "libx264", {"sound": ("aac", 0, 4)}),
        ("long-sound.flv", "libx264", {"sound": ("aac", 0, 4)}),
        ("late.mkv", "libx264", {"times": range(8000, 9200, 40)}),
        ("two-tracks.mkv", "libx264", {"second_track": True}),
        ("live.webm", "libvpx", {"muxing": {"live": "1"}}),
        ("av1.mp4", "libsvtav1", {"size": (64, 64), "options": {"preset": "12"}}),
        ("ten-bits.mkv", "libx264", {"pix_fmt": "yuv420p10le"}),
        ("CAMCORDER.MTS", "libx264", {"kind": "mpegts", "sound": ("ac3", 0, 1.2)}),
        ("recorder.h264", "libx264", {}),
        ("recorder.asf", "wmv2", {}),
        ("reordered.avi", "libx264", {}),
        ("xvid.avi", "mpeg4", {"max_b_frames": 2}),
        ("webcam.avi", "mjpeg", {"pix_fmt": "yuvj420p"}),
        ("dvd.mpg", "mpeg2video", {"max_b_frames": 2}),
        ("phone.3gp", "mpeg4", {}),
        ("a:b %d.mp4", "libx264", {}),
    ],
)
def test_every_frame_comes_in_order_with_its_time(tmp_path, name, codec, details):
    items, problems = read(write_video(tmp_path / name, codec, **details))
    assert problems == [] and [item.frame for item in items] == list(range(30))
    assert [index_of(item.pixels) for item in items] == pytest.approx(list(range(30)), abs=1)
    assert times_of(items) == pytest.approx(STEADY) and items[0].pixels.shape[1] == 64
    assert items[0].pixels[4:12, 4:12].mean((0, 1)) == pytest.approx(RED, abs=8)


def test_the_shared_cases(detect):
    done = detect(data.data("cases/video"), "--format", "jsonl")
    lines = map(json.loads, done.stdout.splitlines())
    last = {each["file"].rpartition("/")[2]: (each["frame"] + 1, each["time"]) for each in lines}
    unusual = {"trimmed.mp4": (23, 0.88), "bad-packet.mp4": (29, 1.16)}
    unusual["variable-rate.mkv"] = 30, 5.36
    assert len(last) == 10 and last == dict.fromkeys(last, (30, 1.16)) | unusual
    assert "bad-packet.mp4: It is damaged in 1 place. 29 frames" in done.stderr
    assert "; 1 could not be read" in done.stderr


def test_frames_hidden_by_a_trim_are_no_damage(tmp_path):
    items, problems = read(write_video(tmp_path / "a.mp4", times=range(-280, 920, 40)))
    assert (len(items), problems, index_of(items[0].pixels)) == (23, [], 7)


def test_recordings_that_are_joined_or_begin_between_key_frames(tmp_path):
    path = write_video(tmp_path / "a.ts", gop_size=10, max_b_frames=0)
    whole, cut = path.read_bytes(), packets_of(path)[3][0]
    path.write_bytes(whole * 2)
    items, problems = read(path)
    assert problems == [] and times_of(items) == pytest.approx([n / 25 for n in range(60)])
    path.write_bytes(whole[cut:])
    items, problems = read(path)
    assert problems == [] and index_of(items[-1].pixels) == 29 and len(items) >= 20


@pytest.mark.parametrize("bad", [0, 12, 28, 29])
def test_a_bad_packet_costs_one_frame_and_is_reported(tmp_path, bad):
    spoil_packet(path := write_video(tmp_path / "a.mp4", gop_size=1), bad)
    items, problems = read(path)
    assert [index_of(item.pixels) for item in items] == [n for n in range(30) if n != bad]
    times = np.delete(STEADY, bad)
    assert times_of(items) == pytest.approx(times - times[0])
    assert problems == ["It is damaged in 1 place. 29 frames were read."]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_file_that_is_cut_short_is_reported(tmp_path, name):
    muxing = {"movflags": "+faststart"} if name == "a.mp4" else {}
    path = write_video(tmp_path / name, max_b_frames=0, muxing=muxing)
    path.write_bytes(path.read_bytes()[: packets_of(path)[15][0]])
    items, (problem,) = read(path)
    assert len(items) == 15 and "cut short: it ends at 0.6 of 1.2 s" in problem


@pytest.mark.parametrize(
    ("matrix", "turned"),
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_frames_and_copies_are_upright(detect, tmp_path, matrix, turned):
    set_matrix(path := write_video(tmp_path / "a.mp4", times=[0, 40]), *matrix)
    for video in path, copy_of(detect, path):
        assert abs(read(video)[0][0].pixels - turned(picture(0)).astype(int)).mean() < 16


def test_reading_the_orientation_leaves_no_frame_for_the_garbage_collector(tmp_path):
    set_matrix(path := write_video(tmp_path / "a.mp4", times=[0]), 0, 1, -1, 0)
    with av.open(path) as file:
        (frame,) = file.decode(video=0)
        references = sys.getrefcount(frame)
        assert orientation_of(frame).transpose
        assert sys.getrefcount(frame) == references


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{at}/a.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile http://{at}/a.ts\n",
        "ffconcat version 1.0\nfile other.ts\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_opens_nothing(tmp_path, playlist, name):
    write_video(tmp_path / "other.ts", times=[0, 40, 80])
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / name).write_text(playlist.format(at=f"127.0.0.1:{server.getsockname()[1]}"))
        with pytest.raises(BadVideo, match="not a video"), VideoReader(str(tmp_path / name)):
            pass
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_files_that_hold_no_images(tmp_path):
    (tmp_path / "empty.mp4").touch()
    write_video(tmp_path / "sound.mp4", times=[], sound=("aac", 0, 0.2))
    assert read(tmp_path / "empty.mp4") == ([], ["It is not a video that can be read."])
    assert "no video track" in read(tmp_path / "sound.mp4")[1][0]
    assert read(tmp_path / "none.mp4") == ([], ["There is no such file."])


def test_results_carry_the_time(detect, tmp_path):
    write_video(tmp_path / "a.mkv", times=[0, 40, 1500])
    kinds = "table", "jsonl", "csv", "coco"
    table, lines, rows, coco = (detect("a.mkv", "--format", kind).stdout for kind in kinds)
    assert table.endswith("a.mkv, frame 2 at 1.500 s\n")
    assert [json.loads(line)["time"] for line in lines.splitlines()] == [0, 0.04, 1.5]
    assert rows.splitlines()[-1].startswith('"a.mkv",2,1.5,64,48,')
    assert json.loads(coco)[-1].items() >= {"image_id": "a_000002", "time": 1.5}.items()


def test_a_copy_is_h264_with_its_sources_timing_and_colours(detect, tmp_path):
    copy = copy_of(detect, write_video(tmp_path / "a.mkv", times=VARYING))
    items, problems = read(copy)
    assert problems == [] and times_of(items) == pytest.approx([time / 1000 for time in VARYING])
    assert items[0].pixels[4:12, 4:12].mean((0, 1)) == pytest.approx(RED, abs=8)
    with av.open(copy) as file:
        (video,) = file.streams
        assert (video.codec_context.name, video.pix_fmt) == ("h264", "yuv420p")
        assert file.duration == 5_400_000
    assert copy.read_bytes().index(b"moov") < copy.read_bytes().index(b"mdat")
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize(
    ("name", "sound", "start", "heard"),
    [
        ("a.mkv", ("aac", 0, 4), 0, (0, 1.2)),
        ("a.mov", ("pcm_s16le", 0, 0.6), 0, (0, 0.6)),
        ("a.mkv", ("libopus", 0.5, 1), 0, (0.5, 1)),
        ("a.ts", ("ac3", 9, 10.8), 10_000, (0, 0.8)),
    ],
)
def test_a_copy_keeps_its_sound_in_step(detect, tmp_path, name, sound, start, heard):
    source = write_video(tmp_path / name, times=range(start, start + 1200, 40), sound=sound)
    with av.open(copy_of(detect, source)) as file:
        assert file.streams.audio[0].codec_context.name == "aac"
        assert file.duration == pytest.approx(1_200_000, abs=25_000)
        loud = [each.time for each in file.decode(audio=0) if each.to_ndarray().std() > 0.2]
    assert (loud[0], loud[-1]) == pytest.approx(heard, abs=0.05)


def test_a_copy_of_odd_sides_and_wide_pixels(detect, tmp_path):
    details = {"pix_fmt": "yuv444p", "sample_aspect_ratio": Fraction(4, 3)}
    source = write_video(tmp_path / "a.mp4", times=[0, 40], size=(65, 49), **details)
    with av.open(copy_of(detect, source)) as file:
        (video,) = file.streams
        assert (video.width, video.height, video.sample_aspect_ratio) == (66, 50, Fraction(4, 3))


def test_a_copy_of_a_video_whose_size_changes(detect, tmp_path):
    parts = [
        write_video(tmp_path / "a.ts", size=size).read_bytes() for size in ((64, 48), (96, 72))
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert [item.pixels.shape[1] for item in read(tmp_path / "a.ts")[0]] == [64] * 30 + [96] * 30
    items, _ = read(copy_of(detect, tmp_path / "a.ts"))
    assert [item.pixels.shape[1] for item in items] == [64] * 60


def test_with_no_h264_encoder_a_copy_is_mpeg4(detect, tmp_path, monkeypatch, caplog):
    source = write_video(tmp_path / "a.mp4")
    monkeypatch.setattr(av, "codecs_available", {"mpeg4"})
    with av.open(copy_of(detect, source)) as file:
        assert (file.streams[0].codec_context.name, file.duration) == ("mpeg4", 1_200_000)
    assert "browsers will not play" in caplog.text
