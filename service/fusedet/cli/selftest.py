"""fusedet selftest"""

from collections.abc import Callable, Iterable
from pathlib import Path

import click

from fusedet.cli import options
from fusedet.core.errors import FusedetError
from fusedet.core.logs import LogStyle, configure_logs
from fusedet.repository.models import open_models


@click.command()
@options.setting(
    "--model",
    "models",
    type=options.CommaList(),
    multiple=True,
    metavar="FILE|FOLDER|NAME",
    help="Also check this model, building its engine if none is stored. Repeatable.",
)
@options.plugin_library
def selftest(models: tuple[str, ...], plugin_libraries: tuple[Path, ...]) -> None:
    """Prove that this machine's first GPU gives the CPU's answers."""
    from fusedet.diagnostics.selftest import checks

    configure_logs(LogStyle(level="warning"))
    run_checks(checks(open_models(models), plugin_libraries))


def run_checks(checks: Iterable[tuple[str, Callable[[], str]]]) -> None:
    failed = []
    for name, check in checks:
        click.echo(f"{name:18}", nl=False)
        try:
            click.echo(f" ok      {check()}")
        except FusedetError as error:
            click.echo(f" FAILED  {error}")
            failed.append(name)
    if failed:
        raise FusedetError(f"These checks failed: {'; '.join(failed)}.")
