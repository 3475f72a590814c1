"""fusedet wts"""

from pathlib import Path

import click

from fusedet.cli import options
from fusedet.repository.models import open_model
from fusedet.repository.weights import read_weights, write_wts


@click.command()
@click.argument("source", metavar="WEIGHTS")
@options.output_file("OUT.wts")
def wts(source: str, output: Path) -> None:
    """Write weights as a .wts file.

    WEIGHTS is a safetensors file, a PyTorch state dict, or resnet18.
    """
    path = open_model(source).source
    options.refuse_to_overwrite(path, output)
    write_wts(tensors := read_weights(path).tensors, output)
    click.echo(f"Wrote {output}: {len(tensors)} tensors.")
