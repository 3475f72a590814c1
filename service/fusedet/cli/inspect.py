"""fusedet inspect"""

from pathlib import Path

import click

from fusedet.cli import options
from fusedet.core.errors import FusedetError
from fusedet.core.logs import LogStyle, configure_logs
from fusedet.repository.models import open_models
from fusedet.spec.image_size import ImageSize
from fusedet.spec.options import GraphOptions, Recipe


@click.command()
@click.argument("source", metavar="MODEL")
@click.option("--recipe", type=options.RECIPES, default="tuned", show_default=True)
@options.image_size
@options.plugin_library
@options.graph_options
def inspect(
    source: str,
    recipe: Recipe,
    imgsz: ImageSize | None,
    plugin_libraries: tuple[Path, ...],
    graph_options: GraphOptions,
) -> None:
    """Say what a file, folder or plan is, and how it would be served.

    Exits 1 if it cannot be served as it is.
    """
    from fusedet.diagnostics.inspection import inspect_model, inspect_plan, plan_file

    configure_logs(LogStyle(level="warning"))
    if plan := plan_file(source):
        reports = [inspect_plan(plan, plugin_libraries)]
    else:
        models = [model.overridden(graph_options, imgsz) for model in open_models([source])]
        reports = [inspect_model(model, recipe, plugin_libraries) for model in models]
    failed = False
    for index, report in enumerate(reports):
        click.echo("\n" * bool(index), nl=False)
        try:
            for title, text in report:
                click.echo(f"{title:14} {text}")
        except FusedetError as error:
            click.echo(f"{'Problem':14} {error}")
            failed = True
    raise SystemExit(int(failed))
