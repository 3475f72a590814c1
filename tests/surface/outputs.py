"""What `fusedet detect` and `fusedet eval` print for other programs to read."""

import json
import os
from unittest import mock

from click.testing import CliRunner

from fusedet.cli.main import main
from tests.support.server import environment
from tests.surface.routes import IMAGE, KEY
from tests.surface.values import fields


def output_facts(url, folder):
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    (folder / "images/a.jpg").write_bytes(IMAGE)

    def run(*arguments):
        words = [*map(str, arguments), "--url", url, "--api-key", KEY, "--conf", "0"]
        # In this process, for speed, but leaving its logging and its collector as they are.
        with (
            mock.patch.dict(os.environ, environment(), clear=True),
            mock.patch("logging.basicConfig"),
            mock.patch("logging.captureWarnings"),
            mock.patch("gc.freeze"),
        ):
            return CliRunner().invoke(main, words, catch_exceptions=False)

    # The model's own boxes are the labels, so that every figure of `eval` has a value.
    run("detect", folder / "images", "--format", "yolo", "-o", folder / "labels")
    for command, path in (
        ("detect --format jsonl", folder / "images"),
        ("detect --format coco", folder / "images"),
        ("detect --format csv", folder / "images"),
        ("eval --json", folder),
    ):
        done = run(*command.split(), path)
        if done.exit_code:  # The release has no CSV. A command that fails loses its lines.
            continue
        if command.endswith("csv"):
            columns = done.stdout.splitlines()[0].split(",")
            facts = (f"column {number} is {name}" for number, name in enumerate(columns, 1))
        else:
            facts = fields(json.loads(done.stdout))
        yield from (f"output fusedet {command}: {fact}" for fact in facts)
