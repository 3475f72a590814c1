import hashlib
import http.server
import threading
from dataclasses import replace

import pytest

from fusedet.errors import ModelError
from fusedet.repository import downloads
from fusedet.repository.labels import read_labels
from fusedet.repository.models import open_for_folder, open_model, open_models, save_in_folder


def folder_with(parent, text='source = "m.onnx"', name="cats"):
    (folder := parent / name).mkdir()
    (folder / "m.onnx").write_bytes(b"weights")
    (folder / "model.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def test_a_repository_serves_each_folder_under_its_name(tmp_path):
    folder_with(tmp_path, name="b")
    first = folder_with(
        tmp_path, 'source = "m.onnx"\nlabels = "l.txt"\nimgsz = 320\n[defaults]\nconf = 0.5', "a"
    )
    (first / "l.txt").write_text("cat\ndog\n")
    a, b = open_models([str(tmp_path)])
    assert (a.name, a.labels, a.image_size, a.defaults) == (
        "a",
        ("cat", "dog"),
        (320, 320),
        {"conf": 0.5},
    )
    assert (b.name, b.source_sha256) == ("b", hashlib.sha256(b"weights").hexdigest())
    with pytest.raises(ModelError, match="Two models are named 'a'"):
        open_models([str(tmp_path), str(first)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source = m.onnx", "not valid TOML.*line 1"),
        ("", "source: give the ONNX file"),
        ('source = "gone.onnx"', "There is no .*gone.onnx"),
        ('source = "m.onnx"\nlables = []', "lables: there is no such key. Use .*labels"),
        ('source = "m.onnx"\n[defaults]\nconf = 25', "defaults.conf: .*less than or equal to 1"),
        ('source = "m.onnx"\n[defaults]\nconfidence = 1', "no such key. Use conf"),
        ('source = "m.onnx"\nimgsz = [1, 2, 3]', r"\[height, width\]"),
        ("format_version = 2", "later fusedet"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_mistakes_in_model_toml_are_named(text, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        open_model(str(folder_with(tmp_path, text)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_labels_from_any_editor(encoding, newline, tmp_path):
    (path := tmp_path / "labels.txt").write_bytes(
        newline.join(["sea lion ", "Löwe", "", ""]).encode(encoding)
    )
    assert read_labels(path) == ("sea lion", "Löwe")


def test_a_gap_in_the_labels_would_shift_the_classes(tmp_path):
    (path := tmp_path / "labels.txt").write_text("cat\n\ndog")
    with pytest.raises(ModelError, match="Line 2"):
        read_labels(path)


def test_new_weights_keep_the_users_settings_and_the_old_source(tmp_path):
    folder = folder_with(
        tmp_path, '# mine\nsource = "m.onnx"\n[defaults]\nconf = 0.5  # tuned by eye\n'
    )
    (retrained := tmp_path / "best.onnx").write_bytes(b"new weights")
    save_in_folder(open_for_folder(replace(open_model(str(retrained)), labels=("cat",)), folder))
    model = open_model(str(folder))
    assert (model.source.read_bytes(), model.labels, model.defaults) == (
        b"new weights",
        ("cat",),
        {"conf": 0.5},
    )
    assert "# mine" in (text := (folder / "model.toml").read_text()) and "# tuned by eye" in text
    assert (folder / "m.onnx").read_bytes() == b"weights"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """What a loopback server answers, one reply for each request."""
    replies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if replies and self.path == "/yolo11n.onnx" else 404)
            self.end_headers()
            self.wfile.write(replies.pop() if replies else b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FUSEDET_DOWNLOAD_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        published = downloads.Published(7, hashlib.sha256(b"weights").hexdigest())
        monkeypatch.setitem(downloads.PUBLISHED, "yolo11n", published)
        yield replies
        server.shutdown()


def test_a_published_model_is_downloaded_once(mirror):
    mirror.append(b"weights")
    assert [open_model("yolo11n").source.read_bytes() for _ in range(2)] == [b"weights"] * 2


@pytest.mark.parametrize(
    ("replies", "cause"), [([], "404"), ([b"weight"], "SHA-256"), ([b"weights!"], "SHA-256")]
)
def test_a_failed_download_keeps_nothing_and_says_how_to_pass_a_file(
    replies, cause, mirror, tmp_path
):
    mirror += replies
    with pytest.raises(ModelError, match=f"{cause}.*make serve MODEL="):
        open_model("yolo11n")
    assert not list(tmp_path.rglob("*.*"))
