import socket
import struct
import threading
import time

import numpy as np
import pytest

from fusedet.ipc.arena import create_shared_memory
from fusedet.ipc.wire import CANCELLED
from fusedet.runtime.backend import BackendInfo, BatchOutput, ServedModel
from fusedet.runtime.jobs import pack_cancellation, pack_job
from fusedet.scheduler.pool import WorkerPool
from fusedet.scheduler.queue import JobQueue
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelSpec
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.base import NO_IMAGE, ModelInput


def served(model_id, selection):
    layout = DetectorIO(height=32, width=32, classes=1, candidates=1, selection=selection)
    spec = ModelSpec(source_sha256="", recipe="native", layout=layout, class_names=("a",))
    return ServedModel(id=model_id, name=selection, spec=spec, precision="fp32", max_batch=3)


def job(job_id, model=0, iou=0.7, channel=0, jpeg_orientation=None):
    parameters = pack_params(NmsParams(iou=iou), None, 1)
    return pack_job(
        job_id, channel, 0, model, ModelInput([], 3, NO_IMAGE, jpeg_orientation), parameters
    )


@pytest.fixture
def queue():
    info = BackendInfo(
        backend="cpu",
        device="",
        runtime_version="",
        models=[served(0, "anchors"), served(5, "slots")],
    )
    return JobQueue(info)


def attach(queue):
    ours, theirs = socket.socketpair()
    queue.attach(theirs.detach(), create_shared_memory(4096))
    ours.recv(1 << 16)
    return ours


def job_ids(queue):
    return queue.take().jobs["id"].tolist()


def test_batches_hold_one_model_and_one_iou_where_it_is_shared(queue):
    with attach(queue) as end:
        kinds = [(0, 0.7), (5, 0.7), (0, 0.5), (0, 0.7), (5, 0.5), (0, 0.7), (0, 0.7)]
        end.sendall(b"".join(job(job_id, *kind) for job_id, kind in enumerate(kinds)))
        assert [job_ids(queue) for _ in range(4)] == [[0, 3, 5], [1, 4], [2], [6]]


def test_models_take_turns_however_long_ones_line_is(queue):
    with attach(queue) as end:
        end.sendall(b"".join(job(job_id) for job_id in range(30)) + job(99, model=5))
        assert [job_ids(queue) for _ in range(3)] == [[0, 1, 2], [99], [3, 4, 5]]


def test_a_job_may_arrive_in_pieces(queue):
    with attach(queue) as end:
        end.sendall(job(1) + job(2)[:9])
        assert job_ids(queue) == [1]
        end.sendall(job(2)[9:])
        assert job_ids(queue) == [2]


def test_a_cancelled_job_is_answered_but_never_run(queue):
    with attach(queue) as first, attach(queue) as second:
        first.sendall(job(7) + job(8) + pack_cancellation(7, 0, len(job(7))))
        second.sendall(job(7, channel=1))
        assert queue.take().jobs[["channel", "id"]].tolist() == [(0, 8), (1, 7)]
        assert first.recv(99).endswith(struct.pack("<Ii", 7, CANCELLED))


def test_a_departed_process_loses_its_jobs_but_its_running_batch_keeps_its_memory(queue):
    first = attach(queue)
    with attach(queue) as second:
        first.sendall(b"".join(map(job, range(5))))
        running = queue.take()
        first.close()
        second.sendall(job(9, channel=1))
        assert job_ids(queue) == [9]
    with open("/proc/self/maps") as maps:
        assert f"{running.peers[0].arena_address:x}-" in maps.read()


def test_a_second_client_gets_a_second_worker_after_a_lone_one(queue):
    started, may_end = threading.Semaphore(0), threading.Semaphore(0)

    class Worker:
        def run(self, jobs):
            started.release()
            may_end.acquire()
            return BatchOutput(np.zeros(len(jobs), np.int32), np.empty((0, 6), np.float32), 0)

    with attach(queue) as end:
        WorkerPool(queue, [Worker(), Worker()], on_failure=print)
        for job_id in range(8):
            end.sendall(job(job_id, jpeg_orientation=1))
            assert started.acquire(timeout=30)
            if job_id == 7:
                end.sendall(job(8, jpeg_orientation=1))
            may_end.release()
            end.recv(99)
            time.sleep(0.02)
        assert started.acquire(timeout=30)
        end.sendall(job(9, jpeg_orientation=1))
        assert started.acquire(timeout=30)  # while 8 is still running
