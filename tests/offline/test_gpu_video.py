"""Videos that NVDEC decodes must give the frames, times and complaints that the CPU gives."""

import gc
import logging
import sys

import numpy as np
import pytest

from fusedet.offline.sources import Source, iter_items
from fusedet.vision.decoding import apply_orientation
from fusedet.vision.frames import GpuFrame, pixels_of
from tests.support.data import data
from tests.support.videos import packets_of, set_matrix, spoil_packet, write_video

pytest.importorskip("cuda.bindings")
from fusedet.offline import gpu_video
from fusedet.runtime.gpu import frame_memory
from tests.support import fake_frames, fake_nvdec

SIZE = 328, 182  # Neither is a multiple of 16, so the decoder must crop.
# Left to themselves, the encoders would make every frame of this noise a key frame.
REORDERED = "keyint=10:scenecut=0:bframes=3:b-adapt=0"
X264 = {"x264-params": REORDERED}
X265 = {"x265-params": f"{REORDERED}:log-level=none:pools=none:frame-threads=1"}


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def compare(request, monkeypatch, caplog):
    """Checks a file against the CPU, and returns how many of its frames lay on the GPU."""
    caplog.set_level(logging.INFO, "fusedet")
    if request.param != "gpu":
        fake_frames.install(monkeypatch)

    def run(path, concealed=None):
        (items, problems), (expected, complaints) = read(path, True), read(path, False)
        assert problems == complaints
        assert [each.timing for each in items] == [each.timing for each in expected]
        for at, (item, other) in enumerate(zip(items, expected, strict=True)):
            if at != concealed:  # How FFmpeg fills a damaged frame depends on its threads' timing.
                np.testing.assert_array_equal(pixels_of(item.pixels), other.pixels)
            if isinstance(item.pixels, GpuFrame):
                assert (item.pixels.height, item.pixels.width) == other.pixels.shape[:2]
        return sum(isinstance(each.pixels, GpuFrame) for each in items)

    return run


@pytest.fixture
def stand_in(monkeypatch):
    fake_frames.install(monkeypatch)


def read(path, on_gpu):
    problems, sources = [], [Source(str(path), path.name)]
    items = iter_items(sources, lambda _, problem: problems.append(problem), int, on_gpu)
    return list(items), problems


@pytest.mark.parametrize(
    ("name", "codec", "details"),
    [
        ("plain.mp4", "libx264", {"options": X264}),
        ("open.mkv", "libx264", {"options": {"x264-params": f"{REORDERED}:open-gop=1"}}),
        ("varying.mkv", "libx264", {"times": [*range(0, 600, 40), *range(600, 5700, 340)]}),
        ("camera.ts", "libx264", {"options": X264, "sound": ("aac", 0, 1.2)}),
        ("recorder.h264", "libx264", {"options": X264}),
        ("709.mp4", "libx264", {"colorspace": 1, "color_range": 1}),
        ("full.mp4", "libx264", {"pix_fmt": "yuvj420p"}),
        ("hevc.mp4", "libx265", {"options": X265}),
        ("hevc.ts", "libx265", {"options": X265}),
        ("av1.mp4", "libsvtav1", {"options": {"preset": "12"}, "gop_size": 10}),
    ],
)
def test_every_frame_stays_on_the_gpu(compare, tmp_path, caplog, name, codec, details):
    on_gpu = compare(write_video(tmp_path / name, codec, size=SIZE, **details))
    if name == "av1.mp4" and "Codec not supported on this GPU" in caplog.text:
        pytest.skip("this GPU has no AV1 decoder")
    assert on_gpu == 30, caplog.text


def test_frames_hidden_by_a_trim_stay_hidden(compare, tmp_path):
    path = write_video(tmp_path / "a.mp4", times=range(-280, 920, 40), size=SIZE, options=X264)
    assert compare(path) == 23


def test_joined_recordings_of_several_sizes(compare, tmp_path):
    path = tmp_path / "a.ts"
    sizes = SIZE, SIZE, (640, 360), (256, 192)
    path.write_bytes(
        b"".join(write_video(path, size=size, options=X264).read_bytes() for size in sizes)
    )
    assert compare(path) == 120


@pytest.mark.parametrize(
    ("matrix", "exif"),
    [
        ((-1, 0, 0, 1), 2),
        ((-1, 0, 0, -1), 3),
        ((1, 0, 0, -1), 4),
        ((0, 1, 1, 0), 5),
        ((0, 1, -1, 0), 6),
        ((0, -1, -1, 0), 7),
        ((0, -1, 1, 0), 8),
    ],
)
def test_a_turned_video_tells_the_kernel_how(compare, tmp_path, matrix, exif):
    stored = read(path := write_video(tmp_path / "a.mp4", times=[0], size=SIZE), False)[0][0].pixels
    set_matrix(path, *matrix)
    frame = read(path, True)[0][0].pixels
    assert compare(path) == 1 and frame.orientation == exif
    np.testing.assert_array_equal(frame.download(), apply_orientation(stored, exif))


@pytest.mark.parametrize(
    ("name", "codec", "details", "cause"),
    [
        ("a.mkv", "libx264", {"pix_fmt": "yuv420p10le"}, "not 8-bit 4:2:0"),
        (
            "a.mkv",
            "libx264",
            {"options": {"x264-params": "tff=1"}, "size": (320, 192)},
            "interlaced",
        ),
        ("a.mkv", "libx264", {"colorspace": 7}, "its colours"),
        ("a.mkv", "libx264", {"size": (32, 32)}, "NVDEC failed"),
        ("a.avi", "libx264", {}, "AVI"),
        ("a.webm", "libvpx", {}, None),
    ],
)
def test_other_videos_go_to_the_cpu(compare, tmp_path, caplog, name, codec, details, cause):
    assert compare(write_video(tmp_path / name, codec, **{"size": SIZE, **details})) == 0
    assert cause in caplog.text if cause else not caplog.text


@pytest.mark.parametrize("bad", [0, 12, 29])
def test_the_cpu_takes_over_at_a_bad_packet(compare, tmp_path, bad):
    spoil_packet(path := write_video(tmp_path / "a.mp4", gop_size=1, size=SIZE), bad)
    assert bad - 4 <= compare(path) <= bad


@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_damage_inside_a_frame_is_still_reported(compare, tmp_path, caplog, byte):
    path = write_video(tmp_path / "a.mp4", gop_size=1, size=SIZE, thread_count=1)  # in one slice
    (position, size), content = packets_of(path)[12], bytearray(path.read_bytes())
    content[position + size // 2 : position + size] = byte * (size - size // 2)
    path.write_bytes(content)
    assert 0 < compare(path, concealed=12) <= 12 and "damaged" in read(path, True)[1][0]
    assert "since a frame is damaged" in caplog.text


def test_recordings_that_are_cut_at_either_end(compare, tmp_path):
    path = write_video(tmp_path / "a.mkv", max_b_frames=0, size=SIZE)
    path.write_bytes(path.read_bytes()[: packets_of(path)[15][0]])
    assert compare(path) == 15 and "cut short" in read(path, True)[1][0]
    path = write_video(tmp_path / "a.ts", options=X264, size=SIZE)
    path.write_bytes(path.read_bytes()[packets_of(path)[3][0] :])
    assert compare(path) == 0


def test_the_shared_cases(compare):
    on_gpu = {path.name: compare(path) for path in data("cases/video").iterdir()}
    assert (on_gpu["plain.mp4"], on_gpu["trimmed.mp4"], on_gpu["phone.3gp"]) == (30, 23, 0)


def test_without_the_library_there_is_one_warning(stand_in, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    path = write_video(tmp_path / "a.mp4", size=SIZE)
    for _ in range(2):
        assert [type(each.pixels) for each in read(path, True)[0]] == [np.ndarray] * 30
    (warning,) = caplog.messages
    assert "on the CPU" in warning and "pip install" in warning


def test_memory_is_given_back_without_the_garbage_collector(stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(frame_memory, "_SLAB_BYTES", 4 << 20)  # 32 frames
    whole = write_video(tmp_path / "a.mp4", gop_size=1, size=SIZE)
    spoil_packet(damaged := write_video(tmp_path / "b.mp4", gop_size=1, size=SIZE), 20)
    gc.collect()
    gc.disable()
    try:
        assert [len(read(path, True)[0]) for path in (whole, damaged, whole)] == [30, 29, 30]
        (slab,) = gpu_video._open_once(False).pool._slabs
        assert not any(slab.used) and not fake_nvdec.decoders
    finally:
        gc.enable()
