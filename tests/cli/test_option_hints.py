"""Whichever command fails, the options that its error recommends can be found."""

import ast
import inspect
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

import fusedet
from fusedet.cli.main import main
from fusedet.cli.option_hints import with_other_commands
from tests.support.data import ROOT
from tests.support.images import blank
from tests.support.server import run_fusedet


def recommended_options():
    """In the texts of the code that loads and builds models."""
    for layer in ("graph", "repository", "builder", "runtime", "loader", "tasks", "sdk", "ipc"):
        for path in (ROOT / "service/fusedet" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield from re.findall(r"(?<![\w/-])--[a-z][a-z-]*", node.value)


@pytest.mark.parametrize("command", ["serve", "detect", "eval", "bench"])
def test_a_command_has_every_option_that_loading_a_model_recommends(command):
    own = {flag for p in main.commands[command].params for flag in (*p.opts, *p.secondary_opts)}
    # Only a command that was given --no-build is told to leave it out.
    assert {"--imgsz", "--max-batch"} < set(recommended_options()) <= own | {"--no-build"}


def test_the_detector_has_an_argument_for_each_of_those_options():
    arguments, options = inspect.signature(fusedet.Detector).parameters, set(recommended_options())
    for option in main.commands["detect"].params:
        if option.opts[0] in options:
            assert option.name in arguments


@pytest.mark.parametrize(
    ("command", "message", "added"),
    [
        ("detect", "Choose one with --imgsz H,W.", ""),
        ("ops", "Give a model that uses it, with --model.", ""),
        ("eval", "Lower --workers or --max-batch.", ""),
        (
            "selftest",
            "Lower --workers or --max-batch.",
            "has --max-batch, .* serve` has --workers.",
        ),
        ("build", "Or use --backend cpu.", "`fusedet serve` has --backend."),
    ],
)
def test_another_commands_option_is_traced_to_it(command, message, added):
    extended = with_other_commands(message, main.commands[command], main).removeprefix(message)
    assert re.search(added, extended) and bool(extended) == bool(added)


def test_following_an_errors_advice_works(tmp_path):
    save_file({"fc.bias": np.zeros(3, np.float32)}, weights := tmp_path / "net.safetensors")
    (photo := tmp_path / "a.jpg").write_bytes(blank())
    command = "detect", photo, "--model", weights, "--backend", "cpu"
    assert "as in --arch resnet18" in run_fusedet(*command).stderr
    assert "conv1.weight" in run_fusedet(*command, "--arch", "resnet18").stderr
