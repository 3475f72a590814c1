"""fusedet plugins"""

from pathlib import Path

import click

from fusedet.cli import options
from fusedet.core.errors import GpuError
from fusedet.repository.files import read_bytes, write_atomically


@click.group()
def plugins() -> None:
    """The plugin library, which the tuned recipe needs."""


@plugins.command()
@options.tensorrt_root
@click.option("--all-gpus", is_flag=True, help="For every GPU from Turing on. Needs no GPU.")
@click.option(
    "--cuda",
    type=click.Choice([12, 13]),
    help="The version that the driver supports.  [default: that of the installed GPU packages]",
)
@click.option(
    "-o",
    "--output",
    metavar="LIBRARY.so",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a copy, for the TensorRT of the headers and not the installed one.",
)
def build(
    tensorrt_root: Path | None, all_gpus: bool, cuda: int | None, output: Path | None
) -> None:
    """Compile the library into the cache, for this machine's GPUs and TensorRT.

    `serve`, `build` and `detect` do this by themselves when they first need it.
    """
    from fusedet.runtime.gpu import installed
    from fusedet.toolchain.compiling import compile_built_in

    try:
        capabilities = [] if all_gpus else installed.compute_capabilities()
    except GpuError as error:
        raise GpuError(f"{error} Or add --all-gpus, which needs no GPU.") from error
    library = compile_built_in(
        capabilities,
        cuda or installed.cuda_major(),
        None if output else installed.tensorrt_major(),
        tensorrt_root,
        again=True,
    )
    if output:
        write_atomically(output, read_bytes(library))
    click.echo(output or library)
