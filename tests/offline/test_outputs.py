"""What `fusedet detect` writes, and that nothing is lost when it cannot or is stopped."""

import csv
import io
import json
import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import av
import pytest
from PIL import ImageFont

from fusedet.core.errors import FusedetError
from fusedet.offline import progress, runner
from fusedet.offline.formats import FORMATS
from tests.support.images import encode, noise
from tests.support.server import FUSEDET, environment, eventually
from tests.support.videos import write_video

RESUMABLE = [kind for kind in FORMATS if kind != "mot"]

LISTINGS = ["table", "jsonl", "csv", "coco"]


def photos(*names):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(encode(noise(seed=seed), "JPEG"))


def contents(path):
    path = Path(path)
    files = [each for each in (path, *path.rglob("*")) if each.is_file()]
    return {str(each.relative_to(path)): each.read_bytes() for each in files}


@pytest.fixture
def mixed(detect):
    """14 images and frames."""
    photos("p/a.jpg", "p/a.png", "p/b.jpg", "p/=c,\n.jpg", "p/z/d.jpg", "p/z/e.jpg")
    write_video("p/clip.mp4", times=range(0, 320, 40))
    return lambda kind, output, *more: detect("p", "--format", kind, "-o", output, *more)


@pytest.fixture
def after(monkeypatch):
    """Arranges for something to happen once, when the output has had so many results."""
    run_with_progress = progress.run_with_progress

    def arrange(count, happen):
        def watched(*arguments):
            monkeypatch.setattr(progress, "run_with_progress", run_with_progress)
            for number, result in enumerate(run_with_progress(*arguments), 1):
                yield result
                if number == count:
                    happen()

        monkeypatch.setattr(progress, "run_with_progress", watched)

    return arrange


def terminate():
    signal.raise_signal(signal.SIGTERM)


def fail():
    raise FusedetError("There is no answer from the server.")


@contextmanager
def room_for(size):
    """As a full disk does, this lets a write go part of the way."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_no_input_is_written_over(detect, flag):
    photos("p/a.jpg", "p/2024/a.jpg", "p/old/b.gif", "model.onnx")
    for folder, link in ("soft", os.symlink), ("hard", os.link):
        os.mkdir(folder)
        link(os.path.abspath("p/a.jpg"), f"{folder}/a.jpg")
        link(os.path.abspath("p/a.jpg"), f"{folder}/a.txt")
    before = contents(".")
    for kind, output in [
        *(("annotated", each) for each in ("p/2024", "p/old", "p", ".", "soft", "hard")),
        *(("yolo", each) for each in ("soft", "hard")),
        *(("jsonl", each) for each in ("p/2024/a.jpg", "hard/a.txt", "model.onnx")),
    ]:
        done = detect("p", "--format", kind, "-o", output, flag, "--model", "model.onnx")
        assert done.exit_code == 1 and "which would be lost" in done.stderr, output
    assert contents(".") == before
    assert detect("p", "--format", "yolo", "-o", "p", flag).exit_code == 0


def test_a_second_run_does_not_read_the_first_ones_copies(detect):
    photos("p/a.jpg")
    for flags in [], ["--overwrite"], ["--resume"]:
        assert detect("p", "--format", "annotated", "-o", "p/out", *flags).exit_code == 0
        assert contents("p").keys() == {"a.jpg", "out/a.jpg", "out/.fusedet-output"}
    done = detect("p", "--format", "jsonl")
    assert json.loads(done.stdout)["file"] == "p/a.jpg"
    assert "Passed over p/out, which holds annotated copies" in done.stderr
    assert json.loads(detect("p/out", "--format", "jsonl").stdout)["file"] == "p/out/a.jpg"


def test_it_says_how_many_files_it_passed_over(detect):
    photos("p/a.jpg", "p/a.txt", "p/in/b.TXT", "p/a.cr2", "p/.a.jpg")
    done = detect("p")
    assert done.exit_code == 0 and "Passed over 4 files" in done.stderr
    assert "2 .txt, 1 hidden, 1 .cr2." in done.stderr
    assert "Passed over" not in detect("p/a.jpg").stderr


@pytest.mark.parametrize("kind", LISTINGS)
def test_a_full_device(mixed, kind):
    done = mixed(kind, "/dev/full")
    assert (done.exit_code, done.stderr) == (
        1,
        "Error: Cannot write to /dev/full: No space left on device. Free some space there.\n",
    )


def test_a_video_to_a_full_device(mixed):
    os.mkdir("out")
    os.symlink("/dev/full", "out/clip.mp4")
    done = mixed("annotated", "out", "--overwrite")
    assert done.exit_code == 1 and done.stderr.count("\n") == 1 and "No space left" in done.stderr


@pytest.mark.parametrize("arguments", [["--version"], ["detect", "a.jpg", "--backend", "cpu"]])
def test_a_full_standard_output(tiny, tmp_path, arguments):
    photos(tmp_path / "a.jpg")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*FUSEDET, *arguments, *(["--model", tiny] if "detect" in arguments else [])],
            env=environment(PYTHONUNBUFFERED=""),
            cwd=tmp_path,
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize(
    ("kind", "share"), [*((kind, 0.5) for kind in RESUMABLE), ("coco", 0.999), ("annotated", 0.999)]
)
def test_a_full_disk_leaves_whole_results_to_resume(mixed, kind, share):
    mixed(kind, "whole")
    with room_for(int(max(map(len, contents("whole").values())) * share)):
        done = mixed(kind, "out")
    errors = [line for line in done.stderr.splitlines() if "image_id" not in line]
    assert errors == ["Error: Cannot write to out: File too large. Free some space there."]
    assert done.exit_code == 1
    if kind in LISTINGS:
        assert Path("out").read_text().endswith("]\n" if kind == "coco" else "\n")
    else:
        assert contents("out").items() < contents("whole").items()
    assert mixed(kind, "out", "--resume").exit_code == 0
    assert contents("out") == contents("whole")


@pytest.mark.parametrize("count", [6, 12])  # within the video, and after it
@pytest.mark.parametrize("kind", RESUMABLE)
def test_a_stopped_run_resumes_to_the_same_output(mixed, after, kind, count):
    mixed(kind, "whole")
    after(count, terminate)
    done = mixed(kind, "out")
    assert done.exit_code == 143 and f"Stopped with {count} done. To go on" in done.stderr
    assert sorted(os.listdir()) == ["out", "p", "whole"]
    if kind == "coco":
        assert len({each["image_id"] for each in json.loads(Path("out").read_text())}) == count
    Path("p/a.jpg").write_text("It is finished, so nothing reads it again.")
    done = mixed(kind, "out", "--resume")
    assert done.exit_code == 0 and contents("out") == contents("whole")
    assert kind not in LISTINGS or f"\n{14 - count} done" in done.stderr
    assert "\n0 done" in mixed(kind, "out", "--resume").stderr
    assert contents("out") == contents("whole")


@pytest.mark.parametrize(("happen", "status"), [(terminate, 143), (fail, 1)])
def test_an_unfinished_video_plays_under_another_name(mixed, after, happen, status):
    after(8, happen)
    assert mixed("annotated", "out").exit_code == status and not os.path.exists("out/clip.mp4")
    with av.open("out/clip.incomplete.mp4") as file:
        assert len(list(file.decode())) == 4


def test_a_stopped_overwrite_says_that_older_files_remain(mixed, after):
    after(2, terminate)
    assert "older files" in mixed("yolo", "out", "--overwrite").stderr


def test_an_error_keeps_new_results_unless_they_would_replace_old_ones(mixed, after):
    after(6, fail)
    assert mixed("jsonl", "out").exit_code == 1
    assert (before := Path("out").read_text()).count("\n") == 6
    after(2, fail)
    assert mixed("jsonl", "out", "--overwrite").exit_code == 1
    assert Path("out").read_text() == before
    after(2, terminate)
    assert mixed("jsonl", "out", "--overwrite").exit_code == 143
    assert Path("out").read_text().count("\n") == 2 and sorted(os.listdir()) == ["out", "p"]


@pytest.mark.parametrize("kind", LISTINGS)
def test_a_listing_that_ends_within_a_line_resumes(mixed, kind):
    mixed(kind, "out", "--max-det", 3)
    whole = Path("out").read_bytes()
    for share in 0.2, 0.5, 0.97:
        Path("out").write_bytes(whole[: whole.index(b"\n", int(len(whole) * share)) - 1])
        assert mixed(kind, "out", "--max-det", 3, "--resume").exit_code == 0
        assert Path("out").read_bytes() == whole


@pytest.mark.parametrize("kind", LISTINGS)
def test_resuming_images_in_which_nothing_was_found(mixed, after, kind):
    mixed(kind, "whole", "--conf", 1)
    after(6, terminate)
    mixed(kind, "out", "--conf", 1)
    assert mixed(kind, "out", "--conf", 1, "--resume").exit_code == 0
    assert contents("out") == contents("whole")
    assert kind != "coco" or json.loads(Path("out").read_text()) == []


def test_resuming_twice_with_new_files_and_another_spelling(detect, mixed, after):
    after(6, terminate)
    mixed("jsonl", "out")
    photos("p/0.jpg", "p/1.jpg")
    after(2, terminate)
    mixed("jsonl", "out", "--resume")
    assert detect(os.path.abspath("p"), "--format", "jsonl", "-o", "out", "--resume").exit_code == 0
    lines = list(map(json.loads, Path("out").read_text().splitlines()))
    assert len({(os.path.abspath(each["file"]), each.get("frame")) for each in lines}) == 16
    assert len(lines) == 16


@pytest.mark.parametrize("kind", LISTINGS)
def test_resume_leaves_any_other_file_alone(detect, mixed, kind):
    photos("other.jpg")
    others = [detect("other.jpg", "--format", kind).stdout, "mine", "mine\n", "[1]\n", "[\n1\n]\n"]
    others += [detect("p/b.jpg", "--format", each).stdout for each in LISTINGS if each != kind]
    for text in others:
        Path("out").write_text(text)
        done = mixed(kind, "out", "--resume")
        assert done.exit_code == 1 and "Cannot resume out" in done.stderr, text
        assert Path("out").read_text() == text


def test_resume_needs_a_file_and_no_overwrite(detect):
    for flags in [], ["-o", "/dev/null"], ["-o", "r.jsonl", "--overwrite"]:
        done = detect("a.jpg", "--resume", *flags)
        assert done.exit_code == 2 and "Error: --resume" in done.stderr


def test_ctrl_c_in_a_real_process(tiny, tmp_path):
    photos(tmp_path / "p" / "first.jpg")
    for index in range(2000):
        os.link(tmp_path / "p" / "first.jpg", tmp_path / "p" / f"{index}.jpg")
    output = tmp_path / "r.json"
    command = [*FUSEDET, "detect", tmp_path / "p", "-o", output, "--max-det", "1", "--model", tiny]
    with subprocess.Popen(
        [*command, "--backend", "cpu"],
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(output.exists)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    count = len(json.loads(output.read_text()))
    assert process.returncode == 130 and said.startswith(f"Stopped with {count:,} done.")
    assert 0 < count < 2001 and sorted(os.listdir(tmp_path)) == ["p", "r.json"]


def test_no_two_files_get_one_image_id(detect, caplog):
    photos("p/7.jpg", "p/042.jpg", "p/42.jpg", "p/a.jpg", "p/a.png", "p/b.jpg", "q/b.jpg")
    photos("p/c.jpg", "p/v_000000.jpg", "p/q/b.jpg.png")
    write_video("p/c.mp4", times=[0])
    for name in "p/v.mp4", "p/w.mp4", "p/w.mov":
        shutil.copy("p/c.mp4", name)
    entries = json.loads(detect("p", "q", "--format", "coco", "--max-det", 1).stdout)
    assert [each["image_id"] for each in entries] == [
        *("p/042.jpg", "p/42.jpg", 7, "p/a.jpg", "p/a.png", "p/b.jpg", "c", "c_000000", "q/b.jpg"),
        *("p/v.mp4_000000", "v_000000", "p/w.mov_000000", "p/w.mp4_000000", "q/b.jpg-2"),
    ]
    assert "for 9, such as p/042.jpg" in caplog.text


def test_csv_holds_what_json_does(detect):
    photos("a.jpg")
    rows = list(csv.DictReader(io.StringIO(detect("a.jpg", "--format", "csv").stdout)))
    results = json.loads(detect("a.jpg", "--format", "jsonl").stdout)["results"]
    place = {"file": "a.jpg", "frame": "", "time": "", "width": 96, "height": 64}
    expected = [place | each.pop("box") | each for each in results]
    assert rows and rows == [{key: str(value) for key, value in each.items()} for each in expected]
    nothing = detect("a.jpg", "--format", "csv", "--conf", 1).stdout
    assert list(csv.reader(io.StringIO(nothing)))[1:] == [["a.jpg", "", "", "96", "64", *[""] * 7]]


def test_text_in_csv_is_never_a_formula(detect, detector, monkeypatch):
    risky, plain = ["=1+1.jpg", "+a.jpg", "@a.jpg", " =a.jpg", "\ta.jpg"], ['行人,"a";\n.jpg']
    photos(*risky, *plain)
    detect_chunk = detector._detect_chunk

    def renamed(*arguments):
        (*found,) = detect_chunk(*arguments)
        for each in found:
            each.names[:] = ["-2+3"]
        return found

    monkeypatch.setattr(detector, "_detect_chunk", renamed)
    done = detect(*risky, *plain, "--format", "csv", "--max-det", 1)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [row["file"] for row in rows] == [f"'{name}" for name in risky] + plain
    assert {row["name"] for row in rows} == {"'-2+3"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["r.csv"], "csv"),
        (["R.JSON"], "coco"),
        (["r.json", "--format", "table"], "coco"),
        (["r.csv", "--format", "csv"], None),
        (["r.json"], None),
        (["r.txt"], None),
    ],
)
def test_a_table_in_a_file_named_otherwise_gets_a_warning(detect, arguments, advice):
    photos("a.jpg")
    done = detect("a.jpg", "-o", *arguments)
    assert done.exit_code == 0 and ("Warning" in done.stderr) == bool(advice)
    assert not advice or f"add --format {advice}." in done.stderr


def test_the_font_is_set_before_helpers_start(detect, monkeypatch):
    photos("a.jpg")
    Path("font.ttf").write_bytes(ImageFont.load_default().font_bytes)
    seen, start_workers = [], runner.start_workers
    monkeypatch.setenv("FUSEDET_FONT", "")
    monkeypatch.setattr(
        runner,
        "start_workers",
        lambda *_: seen.append(os.environ["FUSEDET_FONT"]) or start_workers(0),
    )
    assert detect("a.jpg", "--font", "font.ttf").exit_code == 0 and seen == ["font.ttf"]
