"""`class_conf`, a threshold for each class."""

import json

import pytest

import fusedet
from tests.support.backends import model_folder
from tests.support.images import encode
from tests.support.server import Server, assert_refused, run_fusedet
from tests.support.squares import square_finder, squares, write_squares

PNG = encode(squares(0))  # Red scores 1, and green 0.78.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engines") / "squares"
    model_folder(folder, square_finder(), "[defaults]\nclass_conf = {green = 0.9}")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server("--model", folder, "--backend", "cpu", "--http-processes", 1) as running:
        yield running


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, ["red"]),
        ({"class_conf": ""}, ["red", "green"]),
        ({"conf": 1, "class_conf": "green:0.5"}, ["green"]),
        ({"class_conf": "red:1, 1:0.5", "max_det": 1}, ["green"]),
        ({"class_conf": ["red:1", "green:1"]}, []),
        ({"class_conf": {0: 1, "green": 0.5}}, ["green"]),
    ],
)
def test_it_replaces_conf_and_the_models_default(server, folder, parameters, expected):
    with fusedet.Client(server.url) as client, fusedet.Detector(folder, backend="cpu") as own:
        assert client.detect(PNG, **parameters).names == expected
        assert own.detect(PNG, **parameters).names == expected


def test_json_takes_an_object(server):
    import base64

    body = {"image": base64.b64encode(PNG).decode(), "class_conf": {"red": 1}}
    (image,) = server.client.post("/v1/detect", json=body).json()["images"]
    assert [each["name"] for each in image["results"]] == ["green"]


@pytest.mark.parametrize(
    ("text", "code", "mentions"),
    [
        ("blue:0.5", "unknown_class", "'blue'"),
        ("red", "invalid_parameter", "CLASS:THRESHOLD"),
        ("red:2", "invalid_parameter", "class_conf"),
        ("red:nan", "invalid_parameter", "class_conf"),
    ],
)
def test_mistakes(server, text, code, mentions):
    assert_refused(server.post(PNG, class_conf=text), 400, code, mentions)


def test_an_unknown_class_in_model_toml_is_named(tmp_path):
    model_folder(tmp_path / "m", square_finder(), "[defaults]\nclass_conf = {blue = 0.9}")
    with pytest.raises(fusedet.FusedetError, match=r"Correct defaults\.class_conf"):
        fusedet.Detector(tmp_path / "m", backend="cpu")


def test_tracking_shows_only_what_passes(server, tmp_path):
    clip = write_squares(tmp_path / "clip.mp4", [squares(index) for index in range(3)])
    flags = "--url", server.url, "--track", "--format", "jsonl", "--class-conf", "red:1"
    frames = map(json.loads, run_fusedet("detect", clip, *flags).stdout.splitlines())
    assert [[each["name"] for each in frame["results"]] for frame in frames] == [["green"]] * 3
