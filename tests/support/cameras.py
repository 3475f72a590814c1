"""Cameras on loopback: a real RTSP, RTMP and HLS server, and a plain MJPEG one."""

import hashlib
import itertools
import socket
import socketserver
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import av
import yaml

from tests.deployment.tools import free_port, tool
from tests.support.images import encode
from tests.support.server import eventually
from tests.support.squares import squares

RATE = 10
PASSWORD = "s3cret/p@ss #?%41"


@contextmanager
def mediamtx(folder):
    """Anyone may publish, but a reader must be `viewer`, with PASSWORD."""
    hosts = {kind: f"127.0.0.1:{free_port()}" for kind in ("rtsp", "rtmp", "hls")}
    hashed = b64encode(hashlib.sha256(PASSWORD.encode()).digest()).decode()
    settings = {
        **{f"{kind}Address": host for kind, host in hosts.items()},
        "rtspTransports": ["tcp"],
        "webrtc": False,
        "srt": False,
        "logLevel": "error",
        "hlsVariant": "mpegts",
        "readTimeout": "60s",
        "paths": {"all_others": None},
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "viewer", "pass": f"sha256:{hashed}", "permissions": [{"action": "read"}]},
        ],
    }
    (folder / "mediamtx.yml").write_text(yaml.safe_dump(settings))
    with subprocess.Popen([tool("mediamtx"), "mediamtx.yml"], cwd=folder) as process:
        try:
            eventually(lambda: _is_listening(hosts["rtsp"]))
            yield SimpleNamespace(**hosts)
        finally:
            process.kill()


def _is_listening(host):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(host.rpartition(":")[2]))) == 0


class Camera:
    """Publishes H.264 over RTSP. `size` and `mode` may be changed while it runs."""

    def __init__(self, address):
        self.size, self.mode = 64, "video"  # or "silence", or "garbage"
        self._address, self._stopped = address, threading.Event()

    def start(self):
        self._stopped.clear()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._thread.start()
        return self

    def stop(self, *_):
        self._stopped.set()
        self._thread.join()

    __enter__, __exit__ = start, stop

    def _publish(self):
        options, start = {"rtsp_transport": "tcp"}, time.monotonic()
        with av.open(self._address, "w", "rtsp", options=options) as output:
            track, encoder = output.add_stream("libx264", RATE, width=64, height=64), None
            for index in itertools.count():
                if self._stopped.wait(start + index / RATE - time.monotonic()):
                    return
                if encoder is None or encoder.width != self.size:
                    encoder = _encoder(self.size)
                frame = av.VideoFrame.from_ndarray(squares(index, size=encoder.width))
                frame.pts = index
                (packet,) = encoder.encode(frame)
                if self.mode == "garbage":  # a slice of a key frame, with a header that is invalid
                    packet = av.Packet(b"\0\0\0\1\x65" + b"\x01\xff" * 99)
                    packet.pts, packet.dts, packet.time_base = index, index, encoder.time_base
                if self.mode != "silence":
                    packet.stream = track
                    output.mux(packet)


def _encoder(size):
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = size, size, "yuv420p"
    encoder.framerate, encoder.thread_count = RATE, 1
    encoder.time_base = 1 / encoder.framerate
    encoder.options = {"g": "5", "qp": "10", "tune": "zerolatency", "preset": "ultrafast"}
    return encoder


class _Mjpeg(socketserver.StreamRequestHandler):
    def handle(self):
        path = self.rfile.readline().split()[1].decode()
        self.server.visits.append((path, time.monotonic()))
        while self.rfile.readline().strip():
            pass
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n")
            if file := self.server.files.get(path):
                self.wfile.write(b"Content-Length: %d\r\n\r\n" % len(file) + file)
                return
            self.wfile.write(b"Content-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
            for index in itertools.count():
                jpeg = encode(squares(index), "JPEG", quality=95, subsampling=0)
                self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                time.sleep(1 / RATE)


@contextmanager
def web_camera(files):
    """Serves `files` at their paths and MJPEG at any other, and lists its `visits`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Mjpeg) as server:
        server.daemon_threads, server.files, server.visits = True, files, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
