import numpy as np
import pytest

from fusedet.builder.verify import draw_image
from fusedet.core.errors import GpuError
from fusedet.runtime.local import pack_batch
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.detect import prepare_image
from fusedet.vision.jpeg import read_plain_jpeg
from tests.native.test_check_scan import with_restarts
from tests.support.images import encode, noise

pytestmark = pytest.mark.gpu
LAYOUT = DetectorIO(height=96, width=128, classes=1, candidates=1, pixels="packed")


@pytest.fixture(params=["nvjpeg", "cuda"])
def decode(request):
    """Gives a file's pixels, and whether they are to be trusted."""
    from fusedet.runtime.gpu import cuda
    from fusedet.runtime.gpu.preprocessing import Preprocessor

    cuda.current_gpu()
    stream, images = cuda.Stream(), cuda.PinnedMemory(LAYOUT.height * LAYOUT.width * 4)
    try:
        preprocessor = Preprocessor(stream, max_batch=1, decoder=request.param)
    except GpuError as error:
        pytest.skip(str(error))

    def run(jpeg):
        jobs, _held = pack_batch(
            [prepare_image(LAYOUT, jpeg)], pack_params(NmsParams(), None, 1), 1
        )
        preprocessor.enqueue(jobs, LAYOUT, images.address)
        stream.synchronize()
        return images.array.tobytes(), not preprocessor.undecoded(1)

    return run


@pytest.mark.parametrize("interval", [0, 5])
def test_trusted_pixels_never_depend_on_the_image_before(decode, interval):
    random, file = np.random.default_rng(0), with_restarts(draw_image(0, 96, 128), interval)
    earlier = [read_plain_jpeg(encode(noise(128, 96, seed), "JPEG")) for seed in (1, 2)]
    header = range(2, file.index(b"\xff\xda") + 14)
    trusted = stale = 0
    for at in [*header, *header, *random.integers(len(header), len(file) - 2, 1200).tolist()]:
        damaged = file[:at] + bytes([random.integers(256)]) + file[at + 1 :]
        jpeg = read_plain_jpeg(damaged if at % 7 else file[:at] + b"\xff\xd9")
        if jpeg and 16 <= min(jpeg[:2]) <= max(jpeg[:2]) <= 16384:
            (first, sound), (second, _) = ((decode(other), decode(jpeg))[1] for other in earlier)
            assert first == second or not sound, at
            trusted, stale = trusted + sound, stale + (first != second)
    print(f"{trusted} trusted; {stale} showed the picture before")
    assert trusted > 200
