"""fusedet optimize"""

from collections import Counter
from pathlib import Path

import click

from fusedet.cli import options
from fusedet.repository.files import write_atomically
from fusedet.repository.labels import read_labels
from fusedet.spec.image_size import ImageSize, Rect
from fusedet.spec.options import GraphOptions, Recipe
from fusedet.tasks.registry import task_of


@click.command()
@click.argument("source", metavar="IN.onnx", type=options.EXISTING_FILE)
@options.output_file("OUT.onnx")
@click.option("--recipe", type=options.RECIPES, default="standard", show_default=True)
@options.image_size
@options.labels
@options.plugin_library
@options.graph_options
def optimize(
    source: Path,
    output: Path,
    recipe: Recipe,
    imgsz: ImageSize | None,
    labels: Path | None,
    plugin_libraries: tuple[Path, ...],
    graph_options: GraphOptions,
) -> None:
    """Rewrite a model's graph. Needs no GPU."""
    from onnx import ModelProto

    from fusedet.graph.exporting import operator_name
    from fusedet.graph.loading import load_model
    from fusedet.graph.optimize import optimize as optimize_model
    from fusedet.toolchain.libraries import load_libraries

    if isinstance(imgsz, Rect):
        raise click.UsageError("An optimised file has one size. Give --imgsz H,W in place of rect.")
    options.refuse_to_overwrite(source, output)
    load_libraries(plugin_libraries)
    names = read_labels(labels) if labels else None
    optimized = optimize_model(source, recipe, imgsz, names, graph_options)
    task = task_of(optimized.spec)
    # A file holds one task, and version 0.1.0 wrote the second.
    if task.also_serves_as and optimized.is_rewritten and not (graph_options.task or names):
        click.echo(f"To write it as a {task.noun}, add --task {task.name}.", err=True)
        plain = GraphOptions(task=task.also_serves_as).over(graph_options)
        optimized = optimize_model(source, recipe, imgsz, None, plain)
    write_atomically(output, optimized.model.SerializeToString())
    before, after = (
        Counter(operator_name(node.op_type) for node in model.graph.node)
        for model in (ModelProto() if graph_options.arch else load_model(source), optimized.model)
    )
    rows = [(name, before[name], after[name]) for name in sorted(before | after)]
    for row in [("Operator", "Before", "After"), *rows, ("Total", before.total(), after.total())]:
        click.echo("{:24} {:>6} {:>6}".format(*row))
    click.echo(f"Wrote {output}: {task_of(optimized.spec).summary}.")
