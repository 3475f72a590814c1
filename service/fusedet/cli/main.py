"""The `fusedet` command. Commands import their libraries when run, so that --help is quick."""

import io
import os
import sys
from typing import Any

import click

from fusedet.cli.bench import bench
from fusedet.cli.build import build
from fusedet.cli.detect import detect
from fusedet.cli.eval import evaluate
from fusedet.cli.inspect import inspect
from fusedet.cli.ops import ops
from fusedet.cli.optimize import optimize
from fusedet.cli.option_hints import with_other_commands
from fusedet.cli.plugins import plugins
from fusedet.cli.selftest import selftest
from fusedet.cli.serve import serve
from fusedet.cli.wts import wts
from fusedet.core.errors import FusedetError
from fusedet.core.logs import LogStyle, configure_logs
from fusedet.core.version import __version__
from fusedet.repository.files import NO_SPACE


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # As with -o, whatever the locale.
            sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
        try:
            return super().main(*arguments, **options)
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise
            target = error.filename or "the output"
            message = f"Cannot write to {target}: {error.strerror}. Free some space there."
            click.ClickException(message).show()
            raise SystemExit(1) from error
        finally:
            _drop_unwritable_output()

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FusedetError as error:
            command = self.commands[ctx.invoked_subcommand or ""]
            raise click.ClickException(with_other_commands(str(error), command, self)) from error


def _drop_unwritable_output() -> None:
    """Discards unwritable output, or Python would retry at exit and end with status 120."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    cls=_Commands,
    commands=[
        inspect,
        optimize,
        build,
        serve,
        detect,
        evaluate,
        bench,
        selftest,
        plugins,
        ops,
        wts,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="fusedet")
def main() -> None:
    """Turns an ONNX vision model into a fast TensorRT deployment, and serves it."""
    configure_logs(LogStyle())
