"""fusedet optimize"""

from collections import Counter
from pathlib import Path

import click

from fusedet.cli import options
from fusedet.contract import Recipe
from fusedet.errors import ModelError
from fusedet.repository.files import write_atomically
from fusedet.repository.labels import read_labels


@click.command()
@click.argument("source", metavar="IN.onnx", type=options.EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT.onnx",
    type=click.Path(dir_okay=False, path_type=Path),
)
@click.option("--recipe", type=options.RECIPES, default="standard", show_default=True)
@options.image_size
@options.labels
def optimize(
    source: Path, output: Path, recipe: Recipe, imgsz: tuple[int, int] | None, labels: Path | None
) -> None:
    """Rewrite a model's graph. Needs no GPU."""
    from fusedet.graph import recipes
    from fusedet.graph.exporting import operator_name
    from fusedet.graph.loading import load_model

    if output.exists() and output.samefile(source):
        raise ModelError(f"{output} is the input, which would be lost. Choose another output.")
    optimized = recipes.optimize(source, recipe, imgsz, read_labels(labels) if labels else None)
    write_atomically(output, optimized.model.SerializeToString())
    before, after = (
        Counter(operator_name(node.op_type) for node in model.graph.node)
        for model in (load_model(source), optimized.model)
    )
    rows = [(name, before[name], after[name]) for name in sorted(before | after)]
    for row in [("Operator", "Before", "After"), *rows, ("Total", before.total(), after.total())]:
        click.echo("{:24} {:>6} {:>6}".format(*row))
    described, layout = optimized.description, optimized.description.layout
    click.echo(
        f"Wrote {output}: {described.recipe} recipe, {layout.height} x {layout.width}, "
        f"{layout.classes} classes."
    )
