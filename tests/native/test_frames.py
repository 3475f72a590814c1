"""Frames that lie on the GPU, in one batch with JPEGs and pixels."""

import dataclasses
import os
import struct

import numpy as np
import pytest

from fusedet.offline.sources import Source, iter_items
from fusedet.runtime.local import pack_batch
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.detr import DetrExport, DetrSettings
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.detect import prepare_image
from fusedet.vision.decoding import decode_file
from fusedet.vision.jpeg import read_plain_jpeg
from tests.native import emulated_cuda
from tests.native.test_decode_jpeg import on_cpu
from tests.support.images import encode, noise
from tests.support.videos import write_video

pytest.importorskip("cuda.bindings")
from fusedet.runtime.gpu import cuda_jpeg, frame_memory, preprocessing
from tests.support import fake_frames

LAYOUT = DetectorIO(height=48, width=64, classes=1, candidates=1, pixels="packed")


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def frames(request, monkeypatch, tmp_path):
    if request.param != "gpu":
        fake_frames.install(monkeypatch)
        emulated_cuda.install(monkeypatch, cuda_jpeg)
    path = write_video(tmp_path / "a.mp4", times=[0, 40, 80], size=(256, 144))
    return [each.pixels for each in iter_items([Source(str(path), "a")], print, int, on_gpu=True)]


def letterboxed(images, decoder="cuda", layout=LAYOUT):
    """The levels of each image, and the positions of those that were refused."""
    read = [read_plain_jpeg(each) if isinstance(each, bytes) else each for each in images]
    inputs = [prepare_image(layout, each) for each in read]
    jobs, _held = pack_batch(inputs, pack_params(NmsParams(), None, 1), 1)
    stream, out = preprocessing.Stream(), preprocessing.PinnedMemory(len(images) * 48 * 64 * 4)
    preprocessor = preprocessing.Preprocessor(stream, 8, decoder)
    preprocessor.enqueue(jobs, layout, out.address)
    stream.synchronize()
    return out.array.reshape(len(images), 48, -1).astype(int), preprocessor.undecoded(len(images))


def test_frames_share_a_batch_with_other_images(frames):
    jpeg, pixels = encode(noise(80, 60), "JPEG"), noise(50, 70)
    levels, refused = letterboxed([frames[0], jpeg, frames[1], pixels, frames[2]])
    images = frames[0].download(), jpeg, frames[1].download(), pixels, frames[2].download()
    assert refused == []
    for found, image in zip(levels, images, strict=True):
        np.testing.assert_allclose(found, on_cpu(image, 48, 64).view("u1"), atol=3)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.usefixtures("frames")
def test_a_detr_export_gets_its_own_filter(antialias):
    export = DetrExport(family="", given=DetrSettings(antialias=antialias), assumed=DetrSettings())
    layout = LAYOUT.model_copy(update={"stretches": True, "detr": export})
    jpeg = encode(noise(300, 200), "JPEG")
    (by_gpu, by_cpu), _ = letterboxed([jpeg, decode_file(jpeg)], layout=layout)
    np.testing.assert_allclose(by_gpu, by_cpu, atol=1)


@pytest.mark.parametrize("decoder", ["cpu", "cuda"])
def test_a_frame_out_of_reach_is_refused_and_not_read(frames, decoder, monkeypatch, caplog):
    monkeypatch.setattr(frame_memory.FrameFinder, "_mapped", {})
    reference = struct.pack("<Q", os.getppid()) + bytes(len(frames[0].parts[0]) - 8)
    lost = dataclasses.replace(frames[0], parts=(reference,))
    levels, refused = letterboxed([lost, frames[1], lost], decoder)
    assert refused == [0, 2] and set(levels[0].flat) == {0, 114}
    np.testing.assert_allclose(levels[1], on_cpu(frames[1].download(), 48, 64).view("u1"), atol=3)
    assert len(caplog.messages) == 1 and "cannot be shared" in caplog.text
