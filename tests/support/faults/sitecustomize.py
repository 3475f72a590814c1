"""On a server's PYTHONPATH, makes its workers misbehave for certain values of `conf`.

FULL_DISK names a folder that takes no more bytes. CRASHING_BUILD and FAILING_BUILD name a
recipe and a precision.
"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

FATAL, HANG, SLOW = 0.913, 0.917, 0.919


def _misbehave(worker_type, fail):
    run = worker_type.run

    def faulty(self, jobs):
        if np.float32(FATAL) in jobs["conf"]:
            fail(self)
        time.sleep(
            3600 if np.float32(HANG) in jobs["conf"] else 0.3 * (np.float32(SLOW) in jobs["conf"])
        )
        return run(self, jobs)

    worker_type.run = faulty


def _read_a_wild_address(worker):
    worker._gpu.use_in_this_thread()
    Kernel("gather", GATHER, selected=8, max_det=8, counts=8, rows=9).launch(worker._stream, 1)


if any("inference_process" in word for word in sys.orig_argv):
    if os.getenv("FAULTS_ON") == "gpu":
        from fusedet.runtime.gpu.kernel_arguments import GATHER
        from fusedet.runtime.gpu.kernels import Kernel
        from fusedet.runtime.gpu.worker import GpuWorker

        _misbehave(GpuWorker, _read_a_wild_address)
    else:
        from fusedet.runtime.cpu.worker import CpuWorker

        _misbehave(CpuWorker, lambda _: 1 / 0)


if os.getenv("CRASHING_BUILD") and "fusedet.core.processes:_answer" in sys.orig_argv:
    from fusedet.builder import engines

    _build_plan = engines.build_plan

    def _build_badly(api, typed, profile, options, progress, workspace):
        step = f"{options.recipe} {options.precision}"
        if step == os.getenv("CRASHING_BUILD"):
            os.kill(os.getpid(), signal.SIGSEGV)
        if step == os.getenv("FAILING_BUILD"):  # TensorRT refuses batches of unequal sizes.
            profile = profile | {"conf": ((7,), (7,), (7,))}
        return _build_plan(api, typed, profile, options, progress, workspace)

    engines.build_plan = _build_badly


if full := os.getenv("FULL_DISK"):
    _open = Path.open

    def _open_on_a_full_disk(path, mode="r", *others, **named):
        """The file appears, and the kernel then refuses its bytes as a full disk does."""
        file = _open(path, mode, *others, **named)
        if "w" in mode and path.is_relative_to(full):
            with open("/dev/full", "wb") as device:
                os.dup2(device.fileno(), file.fileno())
        return file

    Path.open = _open_on_a_full_disk
