"""Times `fusedet detect` on one video, and one NVDEC decoder with nothing else to do."""

import re
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import orjson

from fusedet.offline.bitstream import Bitstream


def time_detect(video: Path, frames: int, *options: object) -> dict:
    output = video.with_suffix(".jsonl")
    command = [sys.executable, "-m", "fusedet", "detect", video, "-o", output, "--overwrite"]
    done = subprocess.run(list(map(str, [*command, *options])), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    lines = list(map(orjson.loads, output.read_bytes().splitlines()))
    if [each["frame"] for each in lines] != list(range(frames)):
        raise RuntimeError(f"detect gave {len(lines)} of {frames} frames, or not in order")
    return {
        "rate": float(re.search(r"([\d,]+) a second", done.stderr)[1].replace(",", "")),
        "objects_a_frame": sum(len(each["results"]) for each in lines) / frames,
        "fell_back": re.findall(r"(?:Video|\.mp4) is decoded on the CPU.*", done.stderr),
    }


def time_nvdec(clip: Path, passes: int = 8) -> float:
    """Frames a second, from packets in memory. The first pass opens the decoder, and is untimed."""
    import PyNvVideoCodec as nvc

    with av.open(str(clip)) as file:
        bitstream = Bitstream(file.streams.video[0])
        coded = [
            np.frombuffer(bitstream.read(each), np.uint8) for each in file.demux() if each.size
        ]
    decoder = nvc.CreateDecoder(codec=nvc.cudaVideoCodec.H264, usedevicememory=True)

    def decode(data: np.ndarray) -> int:
        packet = nvc.PacketData()
        packet.bsl_data, packet.bsl = data.ctypes.data, data.size
        return len(decoder.Decode(packet))

    sum(map(decode, coded))
    start = time.perf_counter()
    return sum(map(decode, coded * passes)) / (time.perf_counter() - start)
