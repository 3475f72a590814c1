import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fusedet.vision.decoding import decode, decode_plain_jpeg, open_image
from fusedet.vision.jpeg import read_plain_jpeg
from tests.support.images import encode, noise, opened, with_orientation

TAGGED = encode(noise(), "JPEG", exif=with_orientation(6), comment="private", icc_profile=bytes(99))


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(1, 8),
    st.integers(0, 2),
    st.binary(max_size=20),
)
def test_the_header_is_read_as_pillow_reads_it(width, height, orientation, subsampling, trailing):
    file = encode(
        noise(width, height), "JPEG", exif=with_orientation(orientation), subsampling=subsampling
    )
    jpeg, upright = read_plain_jpeg(file + trailing), ImageOps.exif_transpose(opened(file))
    assert (jpeg.width, jpeg.height, jpeg.orientation) == (*upright.size, orientation)
    np.testing.assert_array_equal(decode(open_image(file)), upright)
    np.testing.assert_allclose(
        decode_plain_jpeg(b"".join(jpeg.parts), orientation), upright, atol=2
    )


def test_metadata_and_trailing_data_are_stripped():
    stripped = b"".join(read_plain_jpeg(TAGGED + b"a second picture").parts)
    assert stripped.endswith(b"\xff\xd9") and opened(stripped).applist == []
    assert b"private" in TAGGED and b"private" not in stripped


@pytest.mark.parametrize(
    "file",
    [
        encode(noise(), "JPEG", progressive=True),
        encode(Image.fromarray(noise()).convert("CMYK"), "JPEG"),
        encode(noise(), "JPEG", keep_rgb=True),
        encode(noise()),
    ],
    ids=["progressive", "CMYK", "RGB", "PNG"],
)
def test_other_files_are_not_plain(file):
    assert read_plain_jpeg(file) is None


def test_no_part_of_a_file_is_plain():
    assert not any(read_plain_jpeg(TAGGED[:length]) for length in range(len(TAGGED)))


@settings(max_examples=1000)
@given(st.dictionaries(st.integers(0, 820), st.integers(0, 255), max_size=6))
def test_a_changed_header_is_refused_or_read_rightly(changes):
    file = bytes(changes.get(at, byte) for at, byte in enumerate(TAGGED))
    if jpeg := read_plain_jpeg(file):
        # The decoder's buffer is sized from this, so the one frame header left must agree.
        head = jpeg.parts[0]
        frames, at = [], 2
        while at < len(head):
            frames += [head[at + 5 : at + 9]] if head[at + 1] == 0xC0 else []
            at += 2 + int.from_bytes(head[at + 2 : at + 4], "big")
        sides = (jpeg.width, jpeg.height) if jpeg.orientation >= 5 else (jpeg.height, jpeg.width)
        assert frames == [b"".join(side.to_bytes(2, "big") for side in sides)] and all(sides)
