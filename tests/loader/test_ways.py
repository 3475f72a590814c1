"""Which plans are used for a model that version 0.1.0 served as plain tensors."""

import pytest

from fusedet.core.errors import FusedetError, GpuError
from fusedet.graph.optimize import optimize
from fusedet.loader.ways import Ways
from fusedet.repository.models import open_model
from fusedet.spec.options import GraphOptions
from fusedet.tasks.registry import task_of
from tests.support.networks import saved
from tests.support.task_networks import with_extras


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return open_model(str(saved(with_extras("pose"), tmp_path_factory.mktemp("pose"))))


def ways_with(plans):
    """`plans` gives the task of the plan that each `--task` finds. Any other load fails."""

    def load(model):
        if (task := plans.get(model.graph_options.task)) is None:
            raise GpuError("There is no such plan.")
        return optimize(model.source, "native", options=GraphOptions(task=task)).spec

    return Ways(load, lambda spec: spec, lambda _: "tensors")


@pytest.mark.parametrize(
    ("plans", "expected"),
    [
        ({None: "pose", "tensors": "tensors"}, ["tensors", "pose"]),
        ({None: "tensors", "detect": "pose"}, ["tensors", "pose"]),
        ({None: "tensors"}, ["tensors", None]),  # only the plan of version 0.1.0
        ({"tensors": "tensors"}, ["tensors", None]),
        ({None: "pose"}, [None, "pose"]),
    ],
)
def test_either_way_is_enough(model, plans, expected, caplog):
    assert [spec and task_of(spec).name for spec in ways_with(plans).both(model)] == expected
    assert ("There is no such plan." in caplog.text) == (None in expected)


def test_with_neither_it_fails(model):
    with pytest.raises(FusedetError, match="no such plan"):
        ways_with({}).both(model)


def test_a_chosen_task_loads_no_other(model):
    ways = ways_with({"pose": "pose", "tensors": "tensors"})
    own, other = ways.both(model.overridden(GraphOptions(task="pose")))
    assert (task_of(own).name, other) == ("pose", None)


def test_a_detector_passes_over_the_old_plan(model):
    assert task_of(ways_with({None: "tensors", "detect": "pose"}).one(model)).name == "pose"
