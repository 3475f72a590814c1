"""fusedet's own JPEG encoder, which unlike nvJPEG's takes a whole batch. See encode_jpeg.cu."""

import io
import struct
from collections.abc import Iterator

import numpy as np
from PIL import Image

from fusedet.runtime.gpu.cuda import DeviceMemory, Event, PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import CODING, ENCODE_JPEG, PICTURE
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.vision import jpeg

_BLOCK_BYTES, _MAX_BLOCKS = 128, 1 << 19  # enough for a 4K picture, or 36 of 640 x 480
_OUTPUT_BYTES = 16 << 20


class JpegEncoder:
    """One worker's encoder. It gives the same files as `vision.drawing.encode_image`."""

    def __init__(self, stream: Stream, max_batch: int) -> None:
        self._stream, self._done = stream, Event(blocking=True)
        self._before_size, self._after_size, codings = _read_settings()
        self._host, self._spans = PinnedMemory(_OUTPUT_BYTES), PinnedMemory(8 * max_batch)
        sizes = {"codings": codings.nbytes, "blocks": _MAX_BLOCKS * _BLOCK_BYTES, "used": 4}
        self._memory = {name: DeviceMemory(size) for name, size in sizes.items()}
        self._memory["out"] = DeviceMemory(_OUTPUT_BYTES)
        stream.upload(self._memory["codings"].address, codings.ctypes.data, codings.nbytes)
        stream.synchronize()
        values = {name: each.address for name, each in self._memory.items()}
        self._code, self._write = (
            Kernel(name, ENCODE_JPEG, **values, spans=self._spans.address, capacity=_OUTPUT_BYTES)
            for name in ("code_blocks", "write_scan")
        )

    def encode(self, pictures: int, sizes: np.ndarray) -> Iterator[bytes]:
        """Takes a table of PICTUREs and their sizes. A file that has no room is left empty."""
        blocks, first = 3 * ((sizes + 7) // 8).prod(axis=1), 0
        while first < len(sizes):
            group = slice(first, first + int((blocks[first:].cumsum() <= _MAX_BLOCKS).sum()))
            spans = self._run(pictures + first * PICTURE.itemsize, blocks[group])
            for (width, height), (start, size) in zip(sizes[group].tolist(), spans, strict=True):
                header = self._before_size, struct.pack(">HH", height, width), self._after_size
                scan = self._host.array.data[start : start + size]
                yield b"".join((*header, scan, jpeg.END)) if size else b""
            first = group.stop

    def _run(self, pictures: int, blocks: np.ndarray) -> list[list[int]]:
        """Returns the offset and the size of each scan in the host's buffer."""
        stream, count = self._stream, len(blocks)
        self._code.arguments["pictures"] = self._write.arguments["pictures"] = pictures
        # The kernel loops over what is left, so the grid can suit the average picture.
        self._code.launch(stream, int(blocks.sum()) // (count * THREADS) + 1, count)
        self._write.launch(stream, count)
        self._done.record(stream)
        self._done.wait()
        spans = self._spans.array.view(np.int32).reshape(-1, 2)[:count].tolist()
        stream.download(self._host.address, self._memory["out"].address, max(map(sum, spans)))
        stream.synchronize()
        return list(spans)


def _read_settings() -> tuple[bytes, bytes, np.ndarray]:
    """The header that libjpeg writes, before and after the size, and its tables as CODINGs."""
    Image.new("RGB", (1, 1)).save(
        out := io.BytesIO(), "jpeg", quality=jpeg.DRAWN_JPEG_QUALITY, subsampling=0
    )
    file, codings, at, marker = out.getvalue(), np.zeros(2, CODING), 2, 0
    while marker != jpeg.SCAN:
        marker, length = struct.unpack_from(">xBH", file, at)
        kind, *table = file[at + 4 : at + 2 + length]
        if marker == jpeg.BASELINE_FRAME:
            size_at = at + 5
        elif marker == jpeg.QUANTISATION:
            codings["steps"][kind] = table
        elif marker == jpeg.HUFFMAN:
            codings["codes"][kind & 1, kind >> 4, table[16:]] = list(_codes(table[:16]))
        at += 2 + length
    return file[:size_at], file[size_at + 4 : at], codings


def _codes(counts: list[int]) -> Iterator[int]:
    """The Huffman codes in order, each above its length, from how many have each length."""
    code = 0
    for length, count in enumerate(counts, 1):
        yield from (each << 8 | length for each in range(code, code + count))
        code = 2 * (code + count)
