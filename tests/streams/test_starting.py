from types import SimpleNamespace

import pytest

from fusedet.server.supervisor import children
from fusedet.server.supervisor.streams import default_stream_processes
from tests.support.server import run_fusedet
from tests.support.squares import squares, write_squares


def test_a_parameter_that_the_model_refuses_stops_the_server_before_it_is_ready(tiny, tmp_path):
    write_squares(tmp_path / "a.mp4", [squares(0)])
    (path := tmp_path / "s.toml").write_text('[streams.door]\nsource = "a.mp4"\nclasses = "cow"')
    done = run_fusedet("serve", "--model", tiny, "--backend", "cpu", "--port", 0, "--streams", path)
    assert done.returncode == 1 and "Ready" not in done.stderr
    assert "Stream 'door': tiny has no class 'cow'" in done.stderr


@pytest.mark.parametrize(
    ("streams", "gpus", "cores", "processes"),
    [(12, 0, 16, 1), (2, 2, 16, 2), (100, 2, 16, 10), (100, 0, 4, 4)],
)
def test_each_gpu_gets_as_many_stream_processes(streams, gpus, cores, processes):
    assert default_stream_processes(streams, gpus, cores) == processes


def test_a_stream_process_sees_only_the_gpu_that_reads_its_frames(monkeypatch):
    monkeypatch.setattr(children, "start_child", lambda *_, variables, **__: variables)
    child = children.StreamChild(1, "7", 0, 0, SimpleNamespace(shared_memory_mb=1))
    child.start()
    assert child.process["CUDA_VISIBLE_DEVICES"] == "7"
