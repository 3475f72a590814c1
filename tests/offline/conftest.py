import os
from unittest import mock

import pytest
from click.testing import CliRunner

import fusedet
from fusedet.cli.main import main
from tests.support.server import environment


@pytest.fixture(scope="module")
def detector(tiny):
    with mock.patch.dict(os.environ, environment()):
        loaded = fusedet.Detector(tiny, backend="cpu")
    with loaded:
        yield loaded


@pytest.fixture
def detect(detector, monkeypatch, tmp_path):
    """Runs the command in this process and in `tmp_path`, on one loaded model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fusedet.sdk.detector.Detector", lambda *_, **__: detector)
    monkeypatch.setattr(detector, "close", lambda: None)
    batching = detector._batching()._replace(chunk_size=2)
    monkeypatch.setattr(detector, "_batching", lambda: batching)
    monkeypatch.setattr("fusedet.cli.main.configure_logs", lambda _: None)
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(*arguments):
        return CliRunner().invoke(main, ["detect", *map(str, arguments)], catch_exceptions=False)

    return run
