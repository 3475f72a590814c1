"""On PYTHONPATH, gives the processes that decode or infer the stand-ins of fake_frames.py.

Once the file that LOST_GPU names exists, a stream process deletes it and loses its GPU.
"""

import os
import sys

_ROLES = "detect", "fusedet.server.inference_process:main", "fusedet.server.stream_process:main"

if any(role in sys.orig_argv for role in (*_ROLES, "benchmarks.cameras")):
    import pytest

    from tests.support import fake_frames

    fake_frames.install(pytest.MonkeyPatch())

if (marker := os.getenv("LOST_GPU")) and _ROLES[2] in sys.orig_argv:
    from fusedet.core.errors import GpuError
    from tests.native.emulated_cuda import Stream

    def _synchronize(_):
        if os.path.exists(marker):
            os.unlink(marker)
            raise GpuError("cuStreamSynchronize failed.")

    Stream.synchronize = _synchronize
