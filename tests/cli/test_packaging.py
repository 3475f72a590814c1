import ast
import subprocess
import sys
import zipfile

import pytest

from tests.support.data import ROOT
from tests.support.pictures import encode, noise
from tests.support.server import Server

LAYERS = ["cli", "api", "scheduling", "building", "runtime", "graph", "repository", "vision", "ops"]


def test_the_wheel_serves_outside_the_checkout(tiny, tmp_path):
    pytest.importorskip("hatchling")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        kernels = {f"fusedet/kernels/{name}.cu" for name in ("letterbox", "gather", "check_scan")}
        assert kernels <= set(wheel.namelist())
        wheel.extractall(tmp_path)
    with Server(
        "--model", tiny, "--backend", "cpu", PYTHONPATH=tmp_path, PYTHONDONTWRITEBYTECODE=""
    ) as server:
        assert server.detect(encode(noise()))
    assert any((tmp_path / "fusedet/api/__pycache__").glob("detect_routes.*"))


def test_imports_point_one_way():
    for rank, layer in enumerate(LAYERS):
        for path in (ROOT / "service/fusedet" / layer).rglob("*.py"):
            modules = [
                n.module
                for n in ast.walk(ast.parse(path.read_text()))
                if isinstance(n, ast.ImportFrom)
            ]
            used = {module.split(".")[1] for module in modules if module.startswith("fusedet.")}
            assert not used & set(LAYERS[:rank]), path
