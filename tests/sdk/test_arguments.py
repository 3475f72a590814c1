"""Images, classes, keys and loading options, in the forms that callers have them."""

import io

import numpy as np
import PIL.Image
import pytest

import fusedet
from tests.support.images import encode, noise
from tests.support.networks import detector, saved
from tests.support.server import Server

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


@pytest.fixture(scope="module")
def both(tiny, tmp_path_factory):
    """With classes whose names are each other's ids."""
    (labels := tmp_path_factory.mktemp("labels") / "labels.txt").write_text("2\n0\n1\n")
    with (
        Server("--model", tiny, "--labels", labels, "--backend", "cpu", "--api-key", "k") as server,
        fusedet.Detector(tiny, backend="cpu", labels=labels) as local,
        fusedet.Client(server.url, api_key=" k\r\n") as client,
    ):
        yield {"detector": local, "client": client}


@pytest.fixture(params=["detector", "client"])
def either(both, request):
    return both[request.param]


def test_a_number_is_an_id_and_text_is_a_name(either):
    def ids(classes):
        images = [encode(noise())] * 2
        _, found = either.detect_many(images, conf=0, iou=1, classes=classes)
        return set(found.class_ids.tolist())

    present = ids(None)
    assert either.class_names == ("2", "0", "1") and len(present) > 1
    for id in present:
        name = either.class_names[id]
        for classes in (id, np.int64(id), np.array([id]), np.array([id], "f4"), iter([id]), {id}):
            assert ids(classes) == {id}
        for classes in (name, [name], np.array([name]), [f"{name}, {name}"]):
            assert ids(classes) == {id}
    assert ids(range(3)) == ids(np.array([], int)) == present


@pytest.mark.parametrize(
    ("classes", "message"),
    [(np.array([True, False]), "has True"), ([[0]], r"has \[0\]"), (0.5, "0.5"), (7, "class 7\\.")],
)
def test_what_is_no_class_is_refused(either, classes, message):
    with pytest.raises(fusedet.Refusal, match=message):
        either.detect(PIXELS, classes=classes)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "I;16", "turned"])
def test_a_pil_image_gives_what_its_file_gives(either, mode):
    image, exif, file = PIL.Image.fromarray(PIXELS), PIL.Image.Exif(), io.BytesIO()
    if mode == "turned":
        exif[0x112] = 6
    elif mode == "I;16":
        image = PIL.Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)
    else:
        image = image.convert(mode)
    image.save(file, "PNG", exif=exif)

    def closed_once_given():
        opened = PIL.Image.open(io.BytesIO(file.getvalue()))
        yield opened
        opened.close()

    expected = either.detect(file.getvalue(), conf=0)
    assert len(expected) and expected.shape == ((64, 48) if mode == "turned" else (48, 64))
    one = either.detect(PIL.Image.open(file), conf=0)
    for found in (one, *either.detect_many(closed_once_given(), conf=0)):
        assert list(found) == list(expected)


def test_a_pil_image_that_is_cut_short(either):
    with pytest.raises(fusedet.Refusal, match="PIL image cannot be read"):
        either.detect(PIL.Image.open(io.BytesIO(encode(noise())[:200])))


def test_no_message_has_a_key_or_a_password():
    with pytest.raises(fusedet.FusedetError, match="line break") as raised:
        fusedet.Client(api_key="secret\nsecret")
    with pytest.raises(fusedet.FusedetError, match="not a server's") as other:
        fusedet.Client("http://user:secret@127.0.0.1:port")
    assert "secret" not in f"{raised.value} {other.value}"


def test_a_detector_takes_a_size_and_labels(tmp_path):
    model = saved(detector(), tmp_path)
    with fusedet.Detector(model, backend="cpu", imgsz=64, labels=["a", "b", "c"]) as local:
        assert local.class_names == ("a", "b", "c")
    with pytest.raises(fusedet.FusedetError, match="exported for 64,64 alone"):
        fusedet.Detector(model, backend="cpu", imgsz=(32, 64))
    with pytest.raises(ValueError, match="imgsz"):
        fusedet.Detector(model, backend="cpu", imgsz=(1, 2, 3))
