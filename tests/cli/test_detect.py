import json
import os
import pty
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from tests.support import data
from tests.support.backends import BACKENDS, backend_arguments
from tests.support.images import blank, encode, noise, opened
from tests.support.server import FUSEDET, Server, environment, run_fusedet


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    (folder / "inner").mkdir()
    files = {"0042.jpg": data.bus(), "0042.png": blank(kind="PNG"), "inner/Büs.JPG": data.bus()}
    for name, content in (
        files | {"broken.jpg": b"text", "notes.txt": b"", ".hidden.jpg": b""}
    ).items():
        (folder / name).write_bytes(content)
    video = cv2.VideoWriter(
        str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (240, 320)
    )
    bus = np.asarray(opened(data.bus()).resize((240, 320)))[..., ::-1]
    for index in range(4):
        video.write(np.full_like(bus, 114) if index % 2 else bus.copy())
    video.release()
    return folder


def detect(*arguments):
    return run_fusedet("detect", *arguments, *backend_arguments("cpu"))


@pytest.mark.parametrize("through_http", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_bad_file_is_reported_and_the_rest_go_on(photos, backend, through_http):
    command = ["detect", photos, photos / "none.jpg", "--format", "jsonl"]
    arguments = [each for each in backend_arguments(backend) if each != "--no-build"]
    if through_http:
        with Server(*arguments, "--http-processes", 1) as server:
            done = run_fusedet(*command, "--url", server.url)
    else:
        done = run_fusedet(*command, *arguments)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [
        (os.path.relpath(each["file"], photos), each.get("frame"), bool(each["results"]))
        for each in lines
    ] == [
        ("0042.jpg", None, True),
        ("0042.png", None, False),
        *(("clip.mp4", frame, not frame % 2) for frame in range(4)),
        ("inner/Büs.JPG", None, True),
    ], done.stderr
    data.assert_bus_table(lines[0]["results"])
    assert done.returncode == 1 and "broken.jpg: The bytes are not an image" in done.stderr
    assert "none.jpg: No such file" in done.stderr and "2 could not be read" in done.stderr


def test_the_table(photos):
    done = detect(photos / "0042.jpg", photos / "0042.png", "--classes", "bus")
    head, bus, nothing = (line.split() for line in done.stdout.splitlines())
    assert done.returncode == 0 and head == ["Class", "Confidence", "x1", "y1", "x2", "y2", "File"]
    assert bus[:6] == ["bus", "0.939", "12", "228", "799", "735"] and nothing[0] == "(nothing)"


def test_results_are_utf8_in_any_locale(tiny, photos, tmp_path):
    (labels := tmp_path / "names.txt").write_text("猫\ncafé\n行人", "utf-8")
    options = ["--model", tiny, "--backend", "cpu", "--labels", labels, "--conf", 0]
    locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    done = run_fusedet("detect", photos / "0042.jpg", *options, **locale)
    names = {line.split()[0] for line in done.stdout.splitlines()[1:]}
    assert done.returncode == 0 and names and names <= {"猫", "café", "行人"}


def test_coco_results(photos, tmp_path):
    detect(photos / "0042.jpg", "-o", output := tmp_path / "results.json")
    first, *people = json.loads(output.read_text())
    assert (first["image_id"], first["category_id"], len(people)) == (42, 6, 4)
    assert first["bbox"] == pytest.approx([12, 228, 787, 507], abs=1)


def test_yolo_text(photos, tmp_path):
    detect(photos, "--format", "yolo", "-o", tmp_path, "--classes", "bus")
    names = {str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*.txt")}
    assert names == {
        "0042.txt",
        "0042-2.txt",
        "inner/Büs.txt",
        *(f"clip_00000{n}.txt" for n in range(4)),
    }
    assert np.loadtxt(tmp_path / "0042.txt") == pytest.approx(
        [5, 0.501, 0.446, 0.972, 0.469], abs=0.002
    )


def test_annotated_copies(photos, tmp_path):
    detect(photos, "--format", "annotated", "-o", tmp_path)
    before, after = (cv2.imread(str(each / "0042.jpg")) for each in (photos, tmp_path))
    assert 0.01 < (cv2.absdiff(before, after).max(axis=2) > 40).mean() < 0.1
    video = cv2.VideoCapture(str(tmp_path / "clip.mp4"))
    assert [video.get(each) for each in (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS)] == [4, 10]
    assert (tmp_path / "0042.png").exists() and (tmp_path / "inner/Büs.jpg").exists()


def test_outputs_are_named_alike_whichever_inputs_can_be_read(photos, tmp_path):
    (given := tmp_path / "given" / "inner").mkdir(parents=True)
    (given / "a.jpeg").write_bytes(b"text")
    (given / "a.jpg").write_bytes(blank())
    (given.parent / "clips").mkdir()
    shutil.copy(photos / "clip.mp4", given.parent / "clips" / "b.mov")
    done = detect(given.parent, "--format", "annotated", "-o", output := tmp_path / "drawn")
    names = {str(each.relative_to(output)) for each in output.rglob("*.*")}
    assert (names, done.returncode) == ({"clips/b.mp4", "inner/a-2.jpg"}, 1)


def test_nothing_is_overwritten_unasked(photos, tmp_path):
    (kept := tmp_path / "kept.jsonl").write_text("mine")
    assert "--overwrite" in detect(photos, "-o", kept).stderr
    assert "--overwrite" in detect(photos, "--format", "yolo", "-o", tmp_path).stderr
    assert (
        "would be lost"
        in detect(photos, "--format", "annotated", "-o", photos, "--overwrite").stderr
    )
    assert "no class" in detect(photos, "-o", kept, "--overwrite", "--classes", "buss").stderr
    assert kept.read_text() == "mine" and list(tmp_path.iterdir()) == [kept]


def test_a_damaged_video_and_a_server_that_is_away(photos, tmp_path):
    (video := tmp_path / "cut.mp4").write_bytes((photos / "clip.mp4").read_bytes()[:3000])
    assert "cut.mp4: It is not a video" in detect(video).stderr
    with Server("--model", data.weights(), "--backend", "cpu", wait=False) as server:
        url = server.url
    done = run_fusedet("detect", photos, "--url", url)
    assert done.returncode == 1 and done.stderr.startswith("Error: There is no answer from")


def test_a_terminal_gets_a_progress_bar_and_a_pipe_only_results(tiny, tmp_path):
    (tmp_path / os.fsdecode(b"\xff\x1b.png")).write_bytes(encode(noise()))
    ours, theirs = pty.openpty()
    command = [
        *FUSEDET,
        "detect",
        tmp_path,
        "--model",
        tiny,
        "--backend",
        "cpu",
        "--format",
        "jsonl",
    ]
    done = subprocess.run(
        command, env=environment(TERM="xterm"), stdout=subprocess.PIPE, stderr=theirs
    )
    assert json.loads(done.stdout)["results"] and b"Detecting" in os.read(ours, 1 << 16)
