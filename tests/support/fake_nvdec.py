"""Stands in for PyNvVideoCodec, with FFmpeg. It keeps the habits that could catch a caller out."""

import ctypes
import weakref
from enum import IntEnum
from types import SimpleNamespace

import av
import numpy as np

cudaVideoCodec = SimpleNamespace(H264="h264", HEVC="hevc", AV1="libdav1d")
DisplayDecodeLatencyType = SimpleNamespace(NATIVE=1, LOW=0)  # the frames that it holds back
VideoPacketFlag = IntEnum("VideoPacketFlag", {"ENDOFPICTURE": 8})
MIN_WIDTH = 128
decoders = weakref.WeakSet()


class PyNvVCException(Exception):
    pass


class PyNvVCExceptionUnsupported(Exception):
    pass


class PacketData:
    __slots__ = "bsl", "bsl_data", "decode_flag", "pts"

    def __init__(self):
        self.bsl = self.bsl_data = self.decode_flag = self.pts = 0


class CreateDecoder:
    """It sees no container, so it needs start codes, and headers among the packets."""

    def __init__(self, *, codec, usedevicememory, cudacontext=0, cudastream=0, latency=1):
        self._codec, self._delay = av.CodecContext.create(codec, "r"), latency
        self._codec.thread_count = 1
        self._size, self._waiting, self._buffers = None, [], []
        decoders.add(self)

    def Decode(self, given):
        for buffer in self._buffers:  # Frames last only until the next call.
            buffer[:] = 0
        self._waiting += self._decode(given)
        count = max(len(self._waiting) - self._delay * bool(given.bsl), 0)
        shown, self._waiting = self._waiting[:count], self._waiting[count:]
        return [self._show(at, frame) for at, frame in enumerate(shown)]

    def GetWidth(self):
        return self._size[0]

    def GetFrameSize(self):
        return self._size[0] * self._size[1] * 3 // 2

    def _decode(self, given):
        if not given.bsl:
            frames = self._codec.decode(None)
            self._codec.flush_buffers()
            return frames
        packet = av.Packet(given.bsl)
        packet.update(ctypes.string_at(given.bsl_data, given.bsl))
        packet.pts = given.pts
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:  # The parser passes over what it cannot read.
            return []

    def _show(self, at, frame):
        if frame.width < MIN_WIDTH:
            raise PyNvVCExceptionUnsupported("Resolution not supported\non this GPU")
        if frame.is_corrupt:
            ctypes.CDLL(None).printf(b"Decode Error occurred for picture %d\n", at)
        self._size = self._size or (frame.width, frame.height)  # Later sizes are scaled to it.
        planes = frame.reformat(*self._size).to_ndarray().reshape(-1)
        luma, chroma = np.split(planes, [self._size[0] * self._size[1]])
        if at == len(self._buffers):
            self._buffers.append(np.empty_like(planes))
        (buffer := self._buffers[at])[:] = np.append(luma, chroma.reshape(2, -1).T)
        return SimpleNamespace(getPTS=lambda: frame.pts, GetPtrToPlane=lambda _: buffer.ctypes.data)
