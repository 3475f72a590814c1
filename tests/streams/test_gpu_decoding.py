"""A camera's packets on NVDEC, and how the CPU stands in."""

import time
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import quote

import av
import numpy as np
import pytest

from fusedet.offline.gpu_video import GpuPicture
from fusedet.streams import decoding
from fusedet.streams.connection import Connection
from fusedet.streams.decoding import StreamDecoder
from fusedet.streams.frames import FrameReader
from fusedet.vision.frames import GpuFrame, pixels_of
from tests.support.cameras import PASSWORD, Camera, mediamtx
from tests.support.networks import saved
from tests.support.server import Server, eventually
from tests.support.squares import red_left, square_finder, squares, write_squares

pytest.importorskip("cuda.bindings")
from fusedet.runtime.gpu import nvdec
from tests.support import fake_frames, fake_nvdec


@pytest.fixture
def stand_in(monkeypatch):
    fake_frames.install(monkeypatch)


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_nvdec(request):
    if request.param != "gpu":
        request.getfixturevalue("stand_in")


@pytest.fixture
def recorded(tmp_path):
    """Gives a decoder and 40 packets, of which every tenth is a key frame."""

    def record(name="a.mp4", size=256, **options):
        frames = [squares(index, size=size) for index in range(40)]
        video = av.open(write_squares(tmp_path / name, frames, sc_threshold="0", **options))
        packets = [each for each in video.demux() if each.size]
        return StreamDecoder(video.streams.video[0], "door", on_gpu=True), packets

    return record


def seen(decoder, packets):
    """Each frame's number, and whether it lay on the GPU. Its picture must be that frame's."""
    pictures, found = [each for packet in packets for each in decoder.decode(packet)], []
    for each in pictures:
        number, pixels = round(each.pts * packets[0].time_base * 25), pixels_of(each.model_input())
        scale = len(pixels) // 64
        assert (pixels[16 * scale, :, 0] > 128).argmax() == red_left(number) * scale
        found.append((number, isinstance(each, GpuPicture)))
    return found


def on(gpu, *span):
    return [(number, gpu) for number in range(*span)]


def test_a_frame_comes_with_its_own_packet(any_nvdec, recorded):
    decoder, packets = recorded()
    assert [seen(decoder, [each]) for each in packets] == [[each] for each in on(True, 40)]


def test_decoding_resumes_after_packets_are_dropped(any_nvdec, recorded):
    decoder, packets = recorded(bf="2")
    resumed = [*packets[:10], None, *packets[20:], None]
    assert seen(decoder, resumed) == on(True, 10) + on(True, 20, 40)


def test_a_stream_that_is_joined_between_key_frames(any_nvdec, recorded):
    decoder, packets = recorded()
    assert seen(decoder, packets[3:]) == on(True, 10, 40)


def test_headers_that_came_only_with_the_connection(any_nvdec, recorded):
    decoder, packets = recorded("a.ts")
    bare = []
    for each in packets:
        units = bytes(each).split(b"\0\0\1")[1:]
        slices = b"".join(b"\0\0\1" + unit for unit in units if unit[0] & 31 in (1, 5))
        bare.append(packet := av.Packet(slices))
        packet.pts, packet.time_base = each.pts - packets[0].pts, each.time_base
        packet.is_keyframe = each.is_keyframe
    assert seen(decoder, bare) == on(True, 40)


def test_the_cpu_stands_in_until_the_next_try(stand_in, recorded, monkeypatch, caplog):
    def fail(*_):
        raise fake_nvdec.PyNvVCException("out of memory")

    decoder, packets = recorded()
    assert seen(decoder, packets[:5]) == on(True, 5)
    with monkeypatch.context() as broken:
        broken.setattr(fake_nvdec.CreateDecoder, "Decode", fail)
        assert seen(decoder, packets[5:8]) == []
    assert seen(decoder, packets[8:25]) == on(False, 10, 25)
    monkeypatch.setattr(
        decoding, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600)
    )
    assert seen(decoder, packets[25:]) == on(False, 25, 30) + on(True, 30, 40)
    assert caplog.messages == [
        "The stream is decoded on the CPU, since NVDEC failed (out of memory)."
    ]


def test_a_size_that_nvdec_refuses_is_tried_once(stand_in, recorded, monkeypatch):
    opened, original = [], nvdec.Nvdec.open
    monkeypatch.setattr(decoding, "_MIN_RETRY_SECONDS", 0)
    monkeypatch.setattr(nvdec.Nvdec, "open", lambda *given: opened.append(1) or original(*given))
    assert seen(*recorded(size=64)) == on(False, 40) and len(opened) == 1


def test_a_process_that_loses_its_gpu_is_replaced(tmp_path):
    write_squares(tmp_path / "a.mp4", [squares(index, size=256) for index in range(40)], rate=5)
    (streams := tmp_path / "s.toml").write_text('[streams.door]\nsource = "a.mp4"\nloop = true')
    options = "--model", saved(square_finder(), tmp_path), "--backend", "cpu", "--streams", streams
    with Server(*options, PYTHONPATH=fake_frames.PYTHONPATH, LOST_GPU=tmp_path / "lost") as server:
        eventually(lambda: server.metric("stream_up"))
        (tmp_path / "lost").touch()
        eventually(lambda: server.logged("lost its GPU. cuStreamSynchronize failed. Starting"))
        eventually(lambda: not server.metric("stream_up"))
        eventually(lambda: '"nvdec"' in server.client.get("/v1/streams").text)
        assert server.is_ready() and server.metric("restarts_total", process="stream") == 1


def test_an_rtsp_camera_that_changes_size_and_sends_garbage(any_nvdec, tmp_path, monkeypatch):
    def is_sound(size):
        time.sleep(0.05)
        for frame in reader.read(4):
            image = frame.image
            if isinstance(image, GpuFrame) and (image.width, image.height) == (size, size):
                green = image.download()[size * 3 // 4, size // 2]
                return np.allclose(green, (0, 200, 0), atol=4)
        return False

    def connect():
        source = f"rtsp://viewer:{quote(PASSWORD, safe='')}@{hosts.rtsp}/door"
        attempt = Connection(source, 60, int)
        eventually(lambda: attempt.backlog or attempt.has_ended)
        return attempt.close() if attempt.has_ended else attempt

    monkeypatch.setattr(decoding, "_MIN_RETRY_SECONDS", 0)
    with mediamtx(tmp_path) as hosts:
        camera = Camera(f"rtsp://{hosts.rtsp}/door")
        camera.size = 256
        with camera, closing(eventually(connect)) as connection:
            reader = FrameReader(connection, None, "door", on_gpu=True)
            eventually(lambda: is_sound(256))
            camera.size = 384
            eventually(lambda: is_sound(384))
            camera.mode = "garbage"
            for _ in range(10):
                is_sound(384)
            camera.size, camera.mode = 192, "video"
            eventually(lambda: is_sound(192))
