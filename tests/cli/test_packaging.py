import ast

from tests.support.data import ROOT
from tests.support.images import encode, noise
from tests.support.server import Server

LAYERS = [
    "cli",
    "bench",
    "evaluation",
    "offline",
    "library",
    "api",
    "scheduling",
    "building",
    "runtime",
    "toolchain",
    "graph",
    "repository",
    "vision",
    "ops",
]


def test_the_wheel_serves_outside_the_checkout(tiny, wheel):
    assert all(
        (wheel / f"fusedet/kernels/{name}.cu").exists()
        for name in ("letterbox", "gather", "check_scan")
    )
    with Server(
        "--model", tiny, "--backend", "cpu", PYTHONPATH=wheel, PYTHONDONTWRITEBYTECODE=""
    ) as server:
        assert server.detect(encode(noise()))
    assert any((wheel / "fusedet/api/__pycache__").glob("detect_routes.*"))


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
