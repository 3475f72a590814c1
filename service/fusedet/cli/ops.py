"""fusedet ops"""

import logging
import shlex
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from fusedet.cli import options
from fusedet.cli.selftest import run_checks
from fusedet.core.errors import FusedetError, GpuError
from fusedet.repository.models import open_model
from fusedet.spec.options import GraphOptions


@click.group(invoke_without_command=True)
@options.plugin_library
@click.pass_context
def ops(context: click.Context, plugin_libraries: tuple[Path, ...]) -> None:
    """List the custom operators; or compile or check some."""
    context.obj = plugin_libraries
    if context.invoked_subcommand:
        return
    from fusedet.ops import OPERATORS
    from fusedet.toolchain.libraries import load_libraries

    homes = {name: each.path for each in load_libraries(plugin_libraries) for name in each.versions}
    for name, operator in sorted(OPERATORS.items()):
        attributes = ", ".join(f"{key}: {kind}" for key, kind in operator.attributes.items())
        home = homes.get(name, "on the CPU alone: no loaded library has it")
        click.echo(f"{name:20} version {operator.version}  {home}")
        click.echo(f"{'':20} {attributes}\n" if attributes else "", nl=False)


@ops.command(name="compile")
@click.argument(
    "sources", metavar="FILE.cu...", nargs=-1, required=True, type=options.EXISTING_FILE
)
@options.output_file("LIBRARY.so")
@options.tensorrt_root
@click.option("--nvcc-flag", "flags", multiple=True, help="Such as -arch=sm_90. Repeatable.")
def compile_library(
    sources: tuple[Path, ...], output: Path, tensorrt_root: Path | None, flags: tuple[str, ...]
) -> None:
    """Compile your own operators into a plugin library. Needs nvcc, but no GPU."""
    from fusedet.ops.library import load_library
    from fusedet.runtime.gpu import installed
    from fusedet.toolchain.compiling import operators_command
    from fusedet.toolchain.headers import find_headers

    for source in sources:
        options.refuse_to_overwrite(source, output)
    headers, capabilities = None, []
    try:
        # Headers that the user names may be for another machine's TensorRT.
        headers = find_headers(tensorrt_root, None if tensorrt_root else installed.tensorrt_major())
    except FusedetError as error:
        if tensorrt_root:
            raise
        logging.getLogger(__name__).warning("This library will not serve on a GPU. %s", error)
    with suppress(GpuError):
        capabilities = installed.compute_capabilities()
    command = operators_command(
        sources, output, headers, capabilities, installed.cuda_major(), flags
    )
    click.echo(shlex.join(command), err=True)
    if subprocess.run(command).returncode:
        raise FusedetError("nvcc failed. Correct what it reports above.")
    if not (names := load_library(output).versions):
        raise FusedetError(f"{output} has no operator. Add a static fusedet::Declare for each.")
    click.echo(f"Wrote {output}, with {', '.join(names)}.")


@ops.command()
@click.argument("names", metavar="[OPERATOR]...", nargs=-1)
@click.option("--model", help="An ONNX file whose nodes serve as examples.")
@options.plugin_library
@options.graph_options
@click.pass_obj
def check(
    outer_libraries: tuple[Path, ...],
    names: tuple[str, ...],
    model: str | None,
    plugin_libraries: tuple[Path, ...],
    graph_options: GraphOptions,
) -> None:
    """Run operators' kernels against their references, over types and shapes. Needs a GPU."""
    from fusedet.diagnostics.operator_check import check_operator
    from fusedet.diagnostics.operator_examples import examples_from
    from fusedet.ops import OPERATORS
    from fusedet.ops.library import BUILD_HINT, Library
    from fusedet.toolchain.libraries import load_libraries

    libraries = load_libraries([*outer_libraries, *plugin_libraries], Library.require_gpu)
    homes = {name: each for each in libraries for name in each.versions}
    if not homes or set(names) - homes.keys():
        which = min(set(names) - homes.keys(), default="an operator")
        raise FusedetError(
            f"No loaded library has {which}. {BUILD_HINT}, or pass --plugin-library."
        )
    examples = examples_from(open_model(model).overridden(graph_options) if model else None)
    run_checks(
        (name, partial(check_operator, homes[name], OPERATORS[name], examples.get(name, [])))
        for name in names or sorted(homes)
    )
