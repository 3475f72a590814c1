"""NVDEC, the GPU's video decoder, through PyNvVideoCodec."""

import ctypes
import functools
import importlib
import logging
from typing import Any

import numpy as np

from fusedet.core.errors import GpuError, NvdecError
from fusedet.runtime.gpu.cuda import Stream, current_gpu, sleep_while_waiting
from fusedet.runtime.gpu.frame_memory import FrameMemory, FramePool


class Nvdec:
    """What a process's decoders share. Raises GpuError where there is no NVDEC."""

    def __init__(self, is_shared: bool) -> None:
        """`is_shared` says that another process reads the frames, and this one only decodes."""
        logging.getLogger("PyNvVideoCodec").disabled = True  # It logs the encoder's versions.
        try:
            self.library = importlib.import_module("PyNvVideoCodec")
        except ModuleNotFoundError as error:
            raise GpuError(
                'PyNvVideoCodec is missing. Run pip install "fusedet[nvdec]".'
            ) from error
        except (ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise GpuError(
                f"PyNvVideoCodec cannot be loaded ({cause}). It needs driver 530 or later, and in "
                "a container, NVIDIA_DRIVER_CAPABILITIES=compute,utility,video."
            ) from error
        if is_shared:
            sleep_while_waiting()
        self.gpu, self.pool = current_gpu(), FramePool(is_shared)
        self._output = _divert_printf()

    def open(self, codec: str, width: int, height: int, is_live: bool) -> "NvdecSession":
        """`codec` is FFmpeg's name for H.264, HEVC or AV1."""
        return NvdecSession(self, codec, width, height, is_live)

    def has_seen_damage(self) -> bool:
        """Whether any session has concealed an error since the last call."""
        if has_printed := _libc().ftell(self._output) > 0:
            _libc().rewind(self._output)
        return has_printed


class NvdecSession:
    """Decodes 8-bit 4:2:0 video of one size. The library would scale any other size to the first.

    Only one thread may use it at a time. It is of no more use after an NvdecError.
    """

    def __init__(self, nvdec: Nvdec, codec: str, width: int, height: int, is_live: bool) -> None:
        nvdec.gpu.use_in_this_thread()
        library = nvdec.library
        # NATIVE holds a frame back, so that the hardware decodes the next one meanwhile.
        latencies = library.DisplayDecodeLatencyType
        try:
            stream = Stream()
            self._decoder = library.CreateDecoder(
                codec=getattr(library.cudaVideoCodec, codec.upper()),
                cudacontext=int(nvdec.gpu.context),
                cudastream=stream.address,
                usedevicememory=True,
                latency=latencies.LOW if is_live else latencies.NATIVE,
            )
        except Exception as error:  # The library's errors have no other base in common.
            raise _failure(error, library) from None
        self._nvdec, self._stream, self._size = nvdec, stream, (width, height)
        # Or the parser would wait for the next packet, to be sure that the frame has ended.
        self._flags = int(library.VideoPacketFlag.ENDOFPICTURE)

    def decode(self, data: bytes, stamp: int = 0) -> list[tuple[int, FrameMemory]]:
        """Takes one frame's data in Annex B or as OBUs, or none to get the frames that are held.

        Gives NV12 frames in the order of showing, each with its stamp, which is not negative.
        Raises GpuError only if the GPU is lost to this process.
        """
        self._nvdec.gpu.use_in_this_thread()
        packet = self._nvdec.library.PacketData()
        if data:
            packet.bsl_data, packet.bsl = np.frombuffer(data, np.uint8).ctypes.data, len(data)
            packet.pts, packet.decode_flag = stamp, self._flags
        try:
            return [(each.getPTS(), self._keep(each)) for each in self._decoder.Decode(packet)]
        except Exception as error:
            raise _failure(error, self._nvdec.library) from None
        finally:
            self._stream.synchronize()

    def _keep(self, frame: Any) -> FrameMemory:
        """The library's own buffer is overwritten by the next call."""
        width, height = self._size
        size = width * height * 3 // 2
        if (self._decoder.GetWidth(), self._decoder.GetFrameSize()) != (width, size):
            raise ValueError("its frames are not of the size that FFmpeg finds")
        memory = self._nvdec.pool.allocate(size)
        self._stream.copy(memory.address, frame.GetPtrToPlane(0), size)
        return memory


def _failure(error: Exception, library: Any) -> NvdecError:
    is_lasting = isinstance(error, library.PyNvVCExceptionUnsupported)
    text = " ".join(str(error).split()).partition(" at /")[0]  # without a path in its source
    return NvdecError(f"NVDEC failed ({text})", is_lasting)


@functools.cache
def _libc() -> ctypes.PyDLL:
    library = ctypes.PyDLL(None)
    library.fmemopen.restype = ctypes.c_void_p
    return library


@functools.cache
def _divert_printf() -> ctypes.c_void_p:
    """Points C's stdout to a small buffer. Python's own output is not affected.

    The library reports damage only through printf, which would land among a command's results.
    """
    buffer = ctypes.c_void_p(_libc().fmemopen(None, ctypes.c_size_t(256), b"w"))
    ctypes.c_void_p.in_dll(_libc(), "stdout").value = buffer.value
    return buffer
