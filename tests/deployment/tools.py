"""The real programs that check the manifests. `make tools` installs them."""

import functools
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from tests.support.data import ROOT


def tool(name):
    found = shutil.which(name, path=f"{ROOT}/build/tools/bin{os.pathsep}{os.getenv('PATH')}")
    if not found:
        pytest.skip(f"{name} is not installed: run `make tools`")
    return found


def output_of(name, *arguments):
    done = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def objects_of(folder):
    return list(yaml.safe_load_all(output_of("kustomize", "build", ROOT / "k8s" / folder)))


def rendered(folder):
    """A kustomization's first object of each kind."""
    return {each["kind"]: each for each in reversed(objects_of(folder))}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running(name, folder, flags):
    command = [tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
    with (
        (folder / f"{name}.log").open("w") as log,
        subprocess.Popen(command, stderr=log, cwd=folder) as process,
    ):
        try:
            yield
        finally:
            process.kill()
