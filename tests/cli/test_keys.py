"""Which keys `serve` takes from its options, its variables and a key file."""

import pytest
from click.testing import CliRunner

from fusedet.cli.main import main
from fusedet.cli.serve import serve
from fusedet.server.supervisor import startup


@pytest.fixture
def start(tiny, monkeypatch, tmp_path, caplog):
    """Gives the server's keys, or None if it does not start."""

    def run(*options, file=None, **variables):
        started = []
        monkeypatch.setattr(startup, "serve", lambda *arguments: started.append(arguments[4]))
        monkeypatch.setattr("fusedet.cli.serve.configure_logs", lambda _: None)
        monkeypatch.setattr("signal.signal", lambda *_: None)
        if file is not None:
            (tmp_path / "keys").write_bytes(file)
            options = (*options, "--api-key-file", str(tmp_path / "keys"))
        arguments = ["--model", str(tiny), "--backend", "cpu", *options]
        # Click keeps the help option of a command's first call, so it needs the group's settings.
        done = CliRunner().invoke(serve, arguments, env=variables, **main.context_settings)
        if not started:
            assert done.exit_code == 1 and "API key is empty" in caplog.text
        return started[0] if started else None

    return run


@pytest.mark.parametrize("text", ["", " ", ",", "\n", "# to be filled in\n"])
def test_an_empty_variable_does_not_open_the_server(start, text):
    assert start(FUSEDET_API_KEY=text) is None


def test_nor_does_anything_else_that_is_empty(start):
    assert start(FUSEDET_API_KEY_FILE="") is None
    assert start("--api-key", "") is None
    assert start(file=b"# nobody yet\n\n") is None


def test_an_empty_variable_beside_a_key_does_no_harm(start):
    assert start("--api-key", "k", FUSEDET_API_KEY="") == ("k",)
    assert start(file=b"k", FUSEDET_API_KEY="") == ("k",)
    assert start() == ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_are_no_keys(start, encoding):
    text = "# doors, windows\r\none\r\n  #old\r\n\r\nt#o\r\n"
    assert start(file=text.encode(encoding)) == ("one", "t#o")
    assert start(FUSEDET_API_KEY=text + "three,four") == ("one", "t#o", "three", "four")


def test_a_key_that_is_given_alone_may_start_with_a_hash(start):
    assert start("--api-key", "#a") == start(FUSEDET_API_KEY="#a") == ("#a",)


def test_a_comment_after_a_key_is_pointed_out_without_the_key(start, caplog):
    assert start(file=b"one\nsecret # door\n") == ("one", "secret # door")
    assert "line 2" in caplog.text and "secret" not in caplog.text.replace("test_", "")
