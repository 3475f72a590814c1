"""Whichever command fails, the options that its error recommends can be found."""

import ast
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from fusedet.cli.fixes import with_other_commands
from fusedet.cli.main import main
from tests.support.data import ROOT
from tests.support.images import blank
from tests.support.server import run_fusedet


def recommended_options():
    """In the texts of the code that loads and builds models."""
    for layer in ("graph", "repository", "building", "runtime", "scheduling", "library"):
        for path in (ROOT / "service/fusedet" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield from re.findall(r"(?<![\w/-])--[a-z][a-z-]*", node.value)


def test_serve_has_every_option_that_loading_a_model_recommends():
    own = {flag for p in main.commands["serve"].params for flag in (*p.opts, *p.secondary_opts)}
    assert {"--imgsz", "--max-batch"} < set(recommended_options()) <= own


@pytest.mark.parametrize(
    ("command", "message", "added"),
    [
        ("detect", "Choose one with --imgsz H,W.", ""),
        ("ops", "Give a model that uses it, with --model.", ""),
        ("eval", "Lower --workers or --max-batch.", "has --max-batch, .* serve` has --workers."),
        ("build", "Or use --backend cpu.", "`fusedet serve` has --backend."),
    ],
)
def test_another_commands_option_is_traced_to_it(command, message, added):
    extended = with_other_commands(message, main.commands[command], main).removeprefix(message)
    assert re.search(added, extended) and bool(extended) == bool(added)


def test_a_commands_error_says_so(tmp_path):
    save_file({"fc.bias": np.zeros(3, np.float32)}, weights := tmp_path / "net.safetensors")
    (photo := tmp_path / "a.jpg").write_bytes(blank())
    done = run_fusedet("detect", photo, "--model", weights, "--backend", "cpu")
    assert "`fusedet build MODEL -o FOLDER` has --arch" in done.stderr
