from tests.support.images import encode, noise
from tests.support.server import Server


def test_the_wheel_serves_outside_the_checkout(tiny, wheel):
    assert all(
        (wheel / f"fusedet/kernels/nvrtc/{name}.cu").exists()
        for name in ("letterbox", "gather", "check_scan")
    )
    with Server(
        "--model", tiny, "--backend", "cpu", PYTHONPATH=wheel, PYTHONDONTWRITEBYTECODE=""
    ) as server:
        assert server.detect(encode(noise()))
    assert any((wheel / "fusedet/server/protocols/__pycache__").glob("native.*"))
