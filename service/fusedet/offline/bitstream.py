"""Gives packets as NVDEC takes them: with start codes, where MP4 and its like have lengths."""

import av
from av.bitstream import BitStreamFilterContext
from av.video.stream import VideoStream

_AV1_RECORD_BYTES = 4  # before the sequence header, in MP4 and Matroska


class Bitstream:
    def __init__(self, track: VideoStream) -> None:
        name, extra = track.codec_context.codec.canonical_name, track.codec_context.extradata or b""
        self._converter = None
        self.headers = extra  # the latest parameter sets
        if name == "av1":
            self.headers = extra[_AV1_RECORD_BYTES:] if extra.startswith(b"\x81") else extra
        elif extra.startswith(b"\1"):  # The filter puts them before a key frame.
            self._converter, self.headers = (
                BitStreamFilterContext(f"{name}_mp4toannexb", track),
                b"",
            )
        self._extractor = BitStreamFilterContext("extract_extradata", track)

    def read(self, packet: av.Packet) -> bytes:
        """A key frame's data always has the headers, which RTSP may have sent only once."""
        if self._converter:
            packet = self._converter.filter(copy_of(packet))[0]
        if not packet.is_keyframe:
            return bytes(packet)
        (searched,) = self._extractor.filter(copy_of(packet))
        if not searched.has_sidedata("new_extradata"):
            return self.headers + bytes(packet)
        self.headers = bytes(searched.get_sidedata("new_extradata"))
        return bytes(packet)


def copy_of(packet: av.Packet) -> av.Packet:
    """For a filter, which empties the packet that it is given. The CPU may still need that."""
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe = packet.is_keyframe
    if packet.has_sidedata("new_extradata"):
        copy.set_sidedata(packet.get_sidedata("new_extradata"))
    return copy
