"""On PYTHONPATH, gives the processes that decode or infer the stand-ins of fake_frames.py."""

import sys

_ROLES = "detect", "fusedet.server.inference_process:main", "fusedet.server.stream_process:main"

if any(role in sys.orig_argv for role in (*_ROLES, "benchmarks.cameras")):
    import pytest

    from tests.support import fake_frames

    fake_frames.install(pytest.MonkeyPatch())
