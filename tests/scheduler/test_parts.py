import asyncio
import os
import socket
import struct
import threading
import time

import numpy as np
import pytest

from fusedet.core.processes import call_in_child
from fusedet.ipc.arena import Arena, create_shared_memory
from fusedet.ipc.pixel_budget import PixelBank
from fusedet.ipc.wire import CANCELLED
from fusedet.loader.devices import usable_cores
from fusedet.runtime.backend import Backend, BackendInfo, Outcome, ServedModel
from fusedet.runtime.jobs import pack_cancellation, pack_job, pack_parameters
from fusedet.scheduler.pool import WorkerPool
from fusedet.scheduler.queue import JobQueue
from fusedet.spec.model import DetectorIO, ModelSpec, NmsParams
from fusedet.vision.geometry import Placement


def served(selection):
    layout = DetectorIO(height=32, width=32, classes=1, candidates=1, selection=selection)
    spec = ModelSpec(source_sha256="", recipe="native", layout=layout, class_names=("a",))
    return ServedModel(name=selection, spec=spec, precision="fp32", max_batch=3)


def job(ticket, model=0, iou=0.7, link=0, jpeg_orientation=None):
    parameters = pack_parameters(NmsParams(iou=iou), None, 1)
    return pack_job(
        ticket, link, 0, 3, model, Placement(1, 1, 1, 1, 0, 0), jpeg_orientation, parameters
    )


@pytest.fixture
def queue():
    info = BackendInfo(
        backend="cpu", device="", runtime_version="", models=[served("anchors"), served("slots")]
    )
    return JobQueue(Backend(info, []))


def attach(queue):
    ours, theirs = socket.socketpair()
    queue.attach(theirs.detach(), create_shared_memory(4096))
    ours.recv(1 << 16)
    return ours


def tickets(queue):
    return queue.take().jobs["ticket"].tolist()


def test_batches_hold_one_model_and_one_iou_where_it_is_shared(queue):
    with attach(queue) as end:
        kinds = [(0, 0.7), (1, 0.7), (0, 0.5), (0, 0.7), (1, 0.5), (0, 0.7), (0, 0.7)]
        end.sendall(b"".join(job(ticket, *kind) for ticket, kind in enumerate(kinds)))
        assert [tickets(queue) for _ in range(4)] == [[0, 3, 5], [1, 4], [2], [6]]


def test_models_take_turns_however_long_ones_line_is(queue):
    with attach(queue) as end:
        end.sendall(b"".join(job(ticket) for ticket in range(30)) + job(99, model=1))
        assert [tickets(queue) for _ in range(3)] == [[0, 1, 2], [99], [3, 4, 5]]


def test_a_job_may_arrive_in_pieces(queue):
    with attach(queue) as end:
        end.sendall(job(1) + job(2)[:9])
        assert tickets(queue) == [1]
        end.sendall(job(2)[9:])
        assert tickets(queue) == [2]


def test_a_cancelled_job_is_answered_but_never_run(queue):
    with attach(queue) as first, attach(queue) as second:
        first.sendall(job(7) + job(8) + pack_cancellation(7, 0, len(job(7))))
        second.sendall(job(7, link=1))
        assert queue.take().jobs[["link", "ticket"]].tolist() == [(0, 8), (1, 7)]
        assert first.recv(99).endswith(struct.pack("<Ii", 7, CANCELLED))


def test_a_departed_process_loses_its_jobs_but_its_running_batch_keeps_its_memory(queue):
    first = attach(queue)
    with attach(queue) as second:
        first.sendall(b"".join(map(job, range(5))))
        running = queue.take()
        first.close()
        second.sendall(job(9, link=1))
        assert tickets(queue) == [9]
    with open("/proc/self/maps") as maps:
        assert f"{running.peers[0].arena_address:x}-" in maps.read()


def test_a_second_client_gets_a_second_worker_after_a_lone_one(queue):
    started, may_end = threading.Semaphore(0), threading.Semaphore(0)

    class Worker:
        def run(self, jobs):
            started.release()
            may_end.acquire()
            return Outcome(np.zeros(len(jobs), np.int32), np.empty((0, 6), np.float32), 0)

    with attach(queue) as end:
        WorkerPool(queue, [Worker(), Worker()])
        for ticket in range(8):
            end.sendall(job(ticket, jpeg_orientation=1))
            assert started.acquire(timeout=30)
            if ticket == 7:
                end.sendall(job(8, jpeg_orientation=1))
            may_end.release()
            end.recv(99)
            time.sleep(0.02)
        assert started.acquire(timeout=30)
        end.sendall(job(9, jpeg_orientation=1))
        assert started.acquire(timeout=30)  # while 8 is still running


def test_the_arena_never_overlaps_and_loses_nothing_to_cancellations():
    async def scenario():
        arena, random = Arena(create_shared_memory(1 << 20)), np.random.default_rng(0)

        async def hold(mark, size):
            region = await arena.allocate(size)
            try:
                arena.memory[region.offset : region.offset + size] = bytes([mark]) * size
                await asyncio.sleep(0.001)
                assert arena.memory[region.offset : region.offset + size] == bytes([mark]) * size
            finally:
                arena.free(region)

        tasks = [
            asyncio.create_task(hold(mark, int(random.integers(1, 500_000)))) for mark in range(200)
        ]
        for task in tasks[::3]:
            await asyncio.sleep(0.001)
            task.cancel()
        await asyncio.wait_for(asyncio.gather(*tasks[1::3], *tasks[2::3]), 30)
        return await asyncio.wait_for(arena.allocate(1 << 20), 30)

    assert asyncio.run(scenario()) == (0, 1 << 20)


def test_pixels_are_lent_in_turn_and_come_back_from_a_dead_process():
    lent = []

    class Process:
        def send(self, _, loan):
            lent.append(loan)

    bank, dying, other = PixelBank(100), Process(), Process()
    for borrower, loan, pixels in ((dying, 1, 60), (other, 2, 60), (other, 3, 10), (other, 4, 40)):
        bank.ask(borrower, loan, pixels)
    assert lent == [1]
    bank.settle(dying)
    assert lent == [1, 2, 3]
    bank.settle(other, 3)
    assert lent == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "100000 100000\n"}, 1),
        ({"cpu.max": "900000 100000\n", "pod/box/cpu.max": "100000 100000\n"}, 1),
        ({"pod/other/cpu.max": "100000 100000\n"}, None),
        ({"cpu/old/cpu.cfs_quota_us": "100000\n", "cpu/old/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_cpu_limit_counts(files, limit, tmp_path):
    (own := tmp_path / "own").write_text(
        "4:cpuset:/pod/other\n3:cpu,cpuacct:/old/box\n0::/pod/box\n"
    )
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, own) == (limit or len(os.sched_getaffinity(0)))


def test_a_child_imports_nothing_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    assert call_in_child("adds", "operator:add", 2, 3) == 5
