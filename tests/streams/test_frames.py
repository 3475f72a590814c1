"""Which frames are used when packets pile up, and what a frame looks like."""

import time
from types import SimpleNamespace

import av
import numpy as np
import pytest

from fusedet.streams import backlog
from fusedet.streams.connection import Connection, VideoFormat
from fusedet.streams.decoding import CpuDecoder
from fusedet.streams.frames import FrameReader
from fusedet.streams.timeline import Timeline
from tests.support.cameras import web_camera
from tests.support.server import eventually
from tests.support.squares import red_left, squares, write_squares

LONG_AGO, FRESH = -60, 60


@pytest.fixture
def piled_up(tmp_path):
    """Gives a reader whose connection holds 30 frames, each of which arrived at its offset."""

    def reader(offsets, fps=None, **options):
        frames = [squares(index) for index in range(30)]
        video = av.open(write_squares(tmp_path / "a.mp4", frames, sc_threshold="0", **options))
        track, waiting = video.streams.video[0], backlog.Backlog()
        for packet, offset in zip(video.demux(), offsets, strict=False):
            waiting.add(packet, time.monotonic() + offset)
        kind = VideoFormat(track, float(track.time_base), 1 / 25, True)
        connection = SimpleNamespace(backlog=waiting, format=kind, has_ended=True, timeout=999)
        return FrameReader(connection, fps, "door", on_gpu=False)

    return reader


def all_of(reader):
    frames = []
    while not reader.is_finished:
        frames += reader.read(4)
    for frame in frames:
        assert frame.time == pytest.approx(frame.number / 25)
        assert (frame.image[16, :, 0] > 128).argmax() == red_left(frame.number)
    return [(frame.number, frame.dropped) for frame in frames]


def test_fresh_frames_are_all_used_in_the_order_of_showing(piled_up):
    assert all_of(piled_up([FRESH] * 30, bf="2")) == [(number, 0) for number in range(30)]


def test_stale_frames_give_way_and_are_counted(piled_up):
    assert all_of(piled_up([LONG_AGO] * 27 + [FRESH] * 3)) == [(27, 27), (28, 0), (29, 0)]
    assert all_of(piled_up([LONG_AGO] * 30)) == [(29, 29)]


def test_frames_that_fps_leaves_out_are_not_dropped(piled_up):
    assert all_of(piled_up([FRESH] * 30, fps=5)) == [(number, 0) for number in range(0, 30, 5)]
    assert all_of(piled_up([FRESH] * 30, fps=60)) == [(number, 0) for number in range(30)]
    assert all_of(piled_up([LONG_AGO] * 25 + [FRESH] * 5, fps=5)) == [(25, 5)]


def test_a_backlog_is_bounded_and_resumes_at_a_key_frame(monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_BYTES", 1200)
    waiting = backlog.Backlog()
    for number in range(22):
        (packet := av.Packet(bytes(100))).is_keyframe = number % 10 == 0
        waiting.add(packet, 0)
    assert [each.number for each in iter(waiting.take, None)] == [20, 21]


def test_time_goes_on_when_timestamps_jump_or_are_missing():
    timeline = Timeline(0.1)
    times = [timeline.advance(stamp) for stamp in (50, 50.5, 3, 3.2, None, 9000, 9001)]
    assert times == pytest.approx([0, 0.5, 0.6, 0.8, 0.9, 1, 2])


@pytest.mark.parametrize(("matrix", "tag"), [("ITU709", 1), ("ITU601", 6)])
@pytest.mark.parametrize(("levels", "levels_tag"), [("MPEG", 1), ("JPEG", 2)])
def test_colours_follow_the_streams_own_matrix_and_range(tmp_path, matrix, tag, levels, levels_tag):
    frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), (200, 30, 60), np.uint8))
    with av.open(path := str(tmp_path / "a.mp4"), "w") as file:
        track = file.add_stream("libx264", 25, {"qp": "1"}, width=64, height=64)
        track.codec_context.colorspace, track.codec_context.color_range = tag, levels_tag
        frame = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=levels)
        file.mux([*track.encode(frame), *track.encode(None)])
    with av.open(path) as file:
        decoder = CpuDecoder(file.streams.video[0].codec_context)
        (picture,) = decoder.decode(next(file.demux())) + decoder.decode(None)
    np.testing.assert_allclose(picture.model_input()[9, 9], (200, 30, 60), atol=3)


def test_a_cameras_playlist_cannot_name_a_file_of_the_server(tmp_path):
    clip = write_squares(tmp_path / "a.ts", [squares(0)] * 3)
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    files = {"/a.ts": clip.read_bytes(), "/own.m3u8": playlist.format("a.ts").encode()}
    with web_camera(files | {"/file.m3u8": playlist.format(clip.as_uri()).encode()}) as web:
        own, file = (Connection(f"{web.url}/{each}.m3u8", 10, int) for each in ("own", "file"))
        eventually(lambda: own.has_ended and file.has_ended)
    own.close()
    file.close()
    assert (len(own.backlog), own.error) == (3, None)
    assert not file.backlog and "cannot be read" in file.error
