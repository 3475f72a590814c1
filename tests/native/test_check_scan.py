import itertools
import struct

import cv2
import numpy as np
import pytest

from fusedet.builder.verify import draw_image
from fusedet.runtime.gpu.kernel_arguments import CHECK_SCAN, SCAN
from fusedet.vision.jpeg import read_plain_jpeg
from tests.support.data import data
from tests.support.images import blank, encode, noise


def unsound(device, files):
    scans = np.zeros(len(files), SCAN)
    for index, file in enumerate(files):
        scans[index] = device.share(np.frombuffer(file, np.uint8))[1], len(file), 7
    shared, address = device.share(scans)
    device.launch("check_scan", CHECK_SCAN, (len(files), 1), scans=address)
    return shared["unsound"].tolist()


def stripped(file):
    return b"".join(read_plain_jpeg(file).parts)


def is_whole(file):
    """The reference: one bit at a time, from the start."""
    at, codes, interval = 2, {}, 0
    while file[at + 1] != 0xDA:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4], "big")
        marker, body, at = file[at + 1], file[at + 4 : end], end
        if marker == 0xC0:
            height, width, components, _, sampling = struct.unpack_from(">HHBBB", body, 1)
        elif marker == 0xDD:
            interval = int.from_bytes(body, "big")
        elif marker == 0xC4:
            codes[body[0]], code, symbols = {}, 0, iter(body[17:])
            for length in range(1, 17):
                for _ in range(body[length]):
                    codes[body[0]][f"{code:0{length}b}"], code = next(symbols), code + 1
                code *= 2
    across, down = divmod(sampling, 16)
    units = -(-width // (8 * across)) * -(-height // (8 * down))
    tables, interval = [0] * (across * down) + [1] * (components - 1), interval or units
    rest = file[at + 8 + 2 * components :]
    for number, first in enumerate(range(0, units, interval)):
        marker = 0xD0 + number % 8 if first + interval < units else 0xD9
        coded, found, rest = rest.partition(bytes([0xFF, marker]))
        if not found or b"\xff" in coded.replace(b"\xff\0", b""):
            return False
        bits = iter("".join(f"{byte:08b}" for byte in coded.replace(b"\xff\0", b"\xff")))
        blocks = tables * min(interval, units - first)
        if not all(_reads_a_block(bits, codes[table], codes[16 + table]) for table in blocks):
            return False
        if "".join(bits) not in ["1" * length for length in range(8)]:
            return False
    return not rest


def _reads_a_block(bits, dc, ac):
    coefficient = 0
    while coefficient < 64:
        code = ac if coefficient else dc
        symbol = next((code[word] for word in itertools.accumulate(bits) if word in code), None)
        if symbol is None or len(list(itertools.islice(bits, symbol & 15))) < symbol & 15:
            return False
        if coefficient and not symbol:
            return True
        coefficient += (symbol >> 4) + 1
    return coefficient == 64 and symbol != 0xF0


def with_restarts(picture, interval):
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_RST_INTERVAL, interval])[1].tobytes()


def test_files_that_encoders_write_are_sound(device):
    drawn = draw_image(0, 333, 500)
    files = [
        blank(1920, 1080),
        blank(16, 16),
        encode(drawn[..., 0], "JPEG"),
        encode(noise(900, 700), "JPEG", quality=100),
    ]
    files += [with_restarts(drawn, interval) for interval in (1, 7, 32, 672, 60_000)]
    for subsampling, quality, optimize in itertools.product((0, 1, 2), (5, 85, 100), (False, True)):
        files.append(
            encode(drawn, "JPEG", subsampling=subsampling, quality=quality, optimize=optimize)
        )
    assert unsound(device, [b"", *map(stripped, files)]) == [0] * (len(files) + 1)


def test_real_photos_are_sound(device):
    files = [path.read_bytes() for path in data("coco/images").glob("*.jpg")]
    plain = [stripped(file) for file in files if read_plain_jpeg(file)]
    assert len(plain) > 90 and not any(unsound(device, plain))


@pytest.mark.parametrize("interval", [0, 3])
def test_damaged_data_is_judged_as_the_reference_judges_it(device, random, interval):
    file = stripped(with_restarts(draw_image(1, 48, 80), interval))
    files = [file]
    for at in random.integers(file.index(b"\xff\xda") + 15, len(file) - 2, 60).tolist():
        flipped = bytes([file[at] ^ 1 << random.integers(8)])
        for middle in (
            flipped,
            b"",
            b"\xff\xd9",
            b"\xff\xd1",
            b"\xff\0" * 4,
            file[at : at + 1] + bytes(9),
        ):
            files.append(file[:at] + middle + file[at + 1 :])
        files.append(file[:at] + b"\xff\xd9")
    expected = [int(not is_whole(each)) for each in files]
    assert 10 < expected.count(0) < len(files) / 2  # Some damage leaves a whole image.
    assert unsound(device, files) == expected


def test_a_damaged_header_is_read_within_the_file(device, random):
    file = stripped(encode(noise(), "JPEG"))
    files = []
    for at in range(2, file.index(b"\xff\xda") + 14):
        files.append(file[:at] + bytes([random.integers(256)]) + file[at + 1 :])
    taller = bytearray(file)
    taller[file.index(b"\xff\xc0") + 6] += 16
    verdicts = unsound(device, [*files, bytes(taller)])
    assert set(verdicts) == {0, 1} and verdicts[-1] == 1
