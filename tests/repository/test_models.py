import hashlib
import socket
from dataclasses import replace

import pytest

from fusedet.cli import default_model
from fusedet.core.errors import ModelError
from fusedet.repository import downloads, transfers
from fusedet.repository.labels import read_labels
from fusedet.repository.models import open_for_folder, open_model, open_models, save_in_folder
from fusedet.spec.image_size import parse_rect
from fusedet.spec.options import GraphOptions
from tests.support.data import ROOT
from tests.support.mirror import mirror_of
from tests.support.server import run_fusedet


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
        ('source = "m.onnx"\nimgsz = "rect:0"', 'imgsz: .* or "rect"'),
        ("format_version = 2", "later fusedet"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_mistakes_in_model_toml_are_named(text, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        open_model(str(folder_with(tmp_path, text)))


@pytest.mark.parametrize(("text", "size"), [("rect", None), ("rect:960", (960, 960))])
def test_rect_is_read_overridden_and_saved(text, size, tmp_path):
    model = open_model(str(folder_with(tmp_path, f'source = "m.onnx"\nimgsz = "{text}"')))
    assert (model.rect, model.image_size) == (True, size)
    assert model.overridden(GraphOptions()) == model
    fixed = model.overridden(GraphOptions(), (320, 320))
    assert (fixed.rect, fixed.image_size) == (False, (320, 320))
    for wanted in fixed, fixed.overridden(GraphOptions(), parse_rect(text)):
        save_in_folder(wanted)
        assert open_model(str(model.folder)) == wanted
    assert wanted == model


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

    with mirror_of("yolo11n.onnx", replies) as url:
        monkeypatch.setenv("FUSEDET_DOWNLOAD_URL", url)
        monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        published = downloads.PublishedModel(7, hashlib.sha256(b"weights").hexdigest())
        monkeypatch.setitem(downloads.PUBLISHED, "yolo11n", published)
        yield replies


def test_a_published_model_is_downloaded_once(mirror, caplog):
    caplog.set_level("INFO")
    mirror.append(b"weights")
    assert [open_model("yolo11n").source.read_bytes() for _ in range(2)] == [b"weights"] * 2
    assert "Downloaded 0.0 of 0.0 MB of yolo11n.onnx" in caplog.text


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


def test_a_bare_make_serve_takes_detr_only_if_the_download_fails(mirror, capsys):
    preferred = str(ROOT / "engines/yolo11n")
    assert default_model.choose(preferred) == "detr-resnet-50"
    assert "DETR ResNet-50 is served instead" in capsys.readouterr().err
    mirror.append(b"weights")
    assert default_model.choose(preferred) == preferred
    assert default_model.choose("engines/gone") == "engines/gone"


def test_a_silent_server_is_given_up(mirror, monkeypatch):
    monkeypatch.setattr(transfers, "_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("FUSEDET_DOWNLOAD_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(ModelError, match="timed out"):
            open_model("yolo11n")


@pytest.mark.parametrize("command", [["serve", "--port", 0], ["detect", ROOT / "docs/page.jpg"]])
def test_no_command_substitutes_a_model(command, tmp_path):
    done = run_fusedet(*command, FUSEDET_CACHE_DIR=tmp_path)
    assert done.returncode == 1 and "use detr-resnet-50" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_new_folder_gets_its_own_plans(tiny, tmp_path):
    folder = tmp_path / "engines/pets"
    model = open_for_folder(open_model(str(tiny)), folder)
    assert model.plan_folders()[0] == folder / "plans"
