"""YOLO11n on frames that stay on the GPU, through `serve --streams` and `detect`."""

import itertools
import json
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest

import fusedet
from tests.support import data
from tests.support.backends import backend_arguments, plugin_library
from tests.support.images import encode, opened
from tests.support.server import Server, eventually, run_fusedet

pytest.importorskip("cuda.bindings")
from tests.support import fake_frames

FRAMES, SURE = 4, 0.5
STREAMS = """
[streams.street]
source = "street.mp4"
loop = true
[streams.tiles]
source = "street.mp4"
tile = true
"""


@pytest.fixture(scope="module", params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def site(request, tmp_path_factory):
    """A 1080p clip in BT.709, and a server that watches it. `frames` are as FFmpeg decodes it."""
    folder, photo = tmp_path_factory.mktemp("site"), np.asarray(opened(data.bus()))
    with av.open(clip := folder / "street.mp4", "w") as file:
        track = file.add_stream("libx264", 2, {"preset": "veryfast"}, width=1920, height=1080)
        track.codec_context.colorspace, track.codec_context.color_range = 1, 1
        for index in range(FRAMES):
            pixels = np.pad(photo, [(0, 0), (90 * index, 1110 - 90 * index), (0, 0)])
            frame = av.VideoFrame.from_ndarray(pixels)
            file.mux(track.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        file.mux(track.encode(None))
    with av.open(clip) as file:
        frames = [each.to_ndarray(format="rgb24") for each in file.decode(video=0)]
    (streams := folder / "streams.toml").write_text(STREAMS)
    if request.param == "gpu":
        serving, variables = backend_arguments("tuned"), {}
        loading = ["--model", data.weights(), "--plugin-library", plugin_library()]
    else:
        serving = loading = backend_arguments("cpu")
        variables = {"PYTHONPATH": fake_frames.PYTHONPATH}

    def detect(*arguments):
        done = run_fusedet("detect", clip, *loading, *arguments, **variables)
        assert done.returncode == 0 and "on the CPU, since" not in done.stderr, done.stderr
        assert "Video is decoded on the CPU" not in done.stderr
        return done.stdout

    with Server(*serving, "--streams", streams, "--http-processes", 1, **variables) as server:
        expected = [server.detect(encode(each, "PNG", compress_level=1)) for each in frames]
        yield SimpleNamespace(server=server, frames=frames, expected=expected, detect=detect)
    assert not server.logged("decoded on the CPU, since|go through the CPU|Traceback")


def assert_as_png(site, number, names, boxes, confidences):
    found = [(n, b) for n, b, sure in zip(names, boxes, confidences, strict=True) if sure > SURE]
    expected = [each for each in site.expected[number % FRAMES] if each["confidence"] > SURE]
    assert len(found) == len(expected) == 4
    for each in expected:
        corners = list(each["box"].values())
        errors = [np.abs(np.subtract(box, corners)).max() for n, box in found if n == each["name"]]
        assert min(errors) <= 2


def assert_live(site, count=2):
    def is_going():
        now = status(site, "street")
        counts.append(now["frames"])
        return counts[-1] > min(counts) and (now["state"], now["decoder"]) == ("live", "nvdec")

    counts = []
    eventually(is_going)  # Listening would wait without end.
    with fusedet.Client(site.server.url) as client:
        for event in itertools.islice(client.events("street"), count):
            found = event.detections
            assert_as_png(site, event.frame, found.names, found.boxes, found.confidences)


def status(site, name):
    time.sleep(0.1)
    streams = site.server.client.get("/v1/streams").json()["streams"]
    return next(each for each in streams if each["name"] == name)


def test_tiles_are_cut_from_a_copy_of_the_frame(site):
    eventually(lambda: status(site, "tiles")["state"] == "ended")
    tiles = status(site, "tiles")
    assert (tiles["decoder"], tiles["shape"], tiles["reconnections"]) == ("nvdec", [1080, 1920], 0)


def test_a_cameras_boxes_are_within_two_pixels_of_a_pngs(site):
    assert_live(site, FRAMES)


def test_a_snapshot_is_its_frame_with_boxes(site):
    pixels = np.asarray(opened(site.server.client.get("/v1/streams/tiles/snapshot").content))
    difference = np.abs(pixels.astype(int) - site.frames[-1]).max(2)
    assert np.median(difference[:, 270:1080]) < 8 and (difference > 60).sum() > 5000


def test_detect_gives_every_frames_boxes_within_two_pixels_of_a_pngs(site):
    lines = list(map(json.loads, site.detect("--format", "jsonl").splitlines()))
    assert [each["frame"] for each in lines] == list(range(FRAMES))
    for each in lines:
        rows = [(r["name"], list(r["box"].values()), r["confidence"]) for r in each["results"]]
        assert_as_png(site, each["frame"], *zip(*rows, strict=True))


def test_detect_draws_tracks_on_copies_of_the_frames(site, tmp_path):
    site.detect("--track", "--format", "annotated", "-o", tmp_path / "drawn")
    with av.open(tmp_path / "drawn/street.mp4") as file:
        drawn = [each.to_ndarray(format="rgb24").astype(int) for each in file.decode(video=0)]
    for ours, frame in zip(drawn, site.frames, strict=True):
        assert np.abs(ours - frame).mean() < 5
    assert (np.abs(drawn[0] - site.frames[0]).max(2) > 60).sum() > 5000


@pytest.mark.parametrize("role", ["inference", "stream"])
def test_frames_are_shared_again_after_a_process_is_killed(site, role):
    (victim,) = site.server.children(role)
    victim.kill()
    eventually(lambda: not victim.is_running())
    assert_live(site)
    assert site.server.metric("restarts_total", process=role) == 1
    assert site.server.metric("restarts_total", process="inference") == 1
