"""The GPU's loader, with stand-ins for TensorRT."""

import pickle
from types import SimpleNamespace

import pytest

from fusedet.core.errors import GpuError
from fusedet.graph.optimize import optimize
from fusedet.loader import gpu
from fusedet.loader.options import LoadOptions, Store
from fusedet.ops import BUILT_IN_VERSIONS
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_model
from fusedet.spec.options import BuildOptions


class Remembering(Store):
    def __init__(self):
        self.kept = {}

    def begin(self, name):
        return pickle.loads(self.kept[name]) if name in self.kept else None

    def keep(self, name, compiled):
        self.kept[name] = pickle.dumps(compiled)


def test_a_kept_plan_is_loaded_with_no_search_but_needs_the_library(tiny, monkeypatch):
    built = SimpleNamespace(options=BuildOptions(max_batch=5), model=optimize(tiny, "tuned").spec)
    plans = [(SimpleNamespace(folder="plan", content=b"engine", manifest=built), [])]
    builder = SimpleNamespace(plugins=BUILT_IN_VERSIONS, second_task=None)
    for name, stand_in in {
        "raise_max_connections": lambda: None,
        "current_gpu": lambda: SimpleNamespace(name="GPU"),
        "installed_tensorrt": lambda: SimpleNamespace(version="10"),
        "GpuBuilder": lambda _: builder,
        "find_or_build": lambda *_: plans.pop(),
        "Engine": lambda _api, content, _layout, batch, lanes: (content, batch, lanes),
        "GpuWorker": lambda engines, _: engines,
    }.items():
        monkeypatch.setattr(gpu, name, stand_in)
    options = LoadOptions([open_model(str(tiny))], PlanQuery(), decoder="cpu", store=Remembering())
    first, second = gpu.load_backend(options), gpu.load_backend(options)
    assert first.info == second.info and second.workers[0] == {0: (b"engine", 5, 2)}
    builder.plugins, builder.library_problem = {}, "There is no compiler."
    with pytest.raises(GpuError, match="no compiler"):
        gpu.load_backend(options)
