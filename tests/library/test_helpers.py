"""The processes that `fusedet detect` starts for a large folder."""

import numpy as np
import pytest

import fusedet
from fusedet.library.detecting import outcomes_of
from fusedet.offline.helpers import helped_by, helpers_for
from tests.support import data
from tests.support.pictures import blank, encode, opened
from tests.support.server import eventually


def running(helpers):
    return [helper for helper in helpers if helper.process.poll() is None]


def pace(detecting, monkeypatch, **changes):
    changed = detecting._pace()._replace(**changes)
    monkeypatch.setattr(detecting, "_pace", lambda: changed)


@pytest.fixture
def helpers(monkeypatch):
    monkeypatch.setattr("fusedet.offline.helpers.usable_cores", lambda: 4)
    with helpers_for(5000) as helpers:
        assert len(running(helpers)) == 4
        yield helpers
    assert not running(helpers)


@pytest.fixture
def helped(either, helpers, monkeypatch):
    pace(either, monkeypatch, at_once=2, on_gpu=True)
    helped = helped_by(helpers, either)
    assert len(running(helpers)) == 2
    eventually(lambda: all(helper.is_ready() for helper in running(helpers)))
    return helped


@pytest.fixture
def files(tmp_path):
    bus = data.bus()
    small = encode(np.asarray(opened(bus).resize((240, 320))))
    contents = [bus, b"text", blank(810, 1080)[:700] + b"\xff\xd9", small, blank(), b"", bus]
    for index, content in enumerate(contents):
        (tmp_path / f"{index}.jpg").write_bytes(content)
    return [str(tmp_path / f"{index}.jpg") for index in range(len(contents) + 1)]


@pytest.mark.parametrize("options", [{}, {"classes": "bus", "tile": True}])
def test_helpers_give_what_one_process_gives(either, helped, files, options, monkeypatch):
    expected = list(outcomes_of(either, files, options))
    monkeypatch.setattr(either, "_detect_chunk", None)  # so that only helpers can answer
    found = list(outcomes_of(helped, files * 2, options))
    assert sum(isinstance(each, fusedet.Refusal) for each in expected) == 3
    assert "bus" in expected[0].names and "bus" in expected[3].names
    for ours, theirs in zip(found, expected * 2, strict=True):
        if isinstance(theirs, fusedet.Refusal):
            assert (ours.code, str(ours)) == (theirs.code, str(theirs))
        else:
            assert (ours.names, ours.shape) == (theirs.names, theirs.shape)
            assert ours.class_ids.tolist() == theirs.class_ids.tolist()
            np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1)
            np.testing.assert_allclose(ours.confidences, theirs.confidences, atol=0.02)


def test_a_refusal_or_a_lost_helper_ends_the_run(helped, helpers, files):
    with pytest.raises(fusedet.Refusal, match="no class 'buss'"):
        list(outcomes_of(helped, files, {"classes": "buss"}))
    for helper in helpers:
        helper.process.kill()
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        list(outcomes_of(helped, files, {}))


def test_a_helper_lost_while_the_model_loads_ends_the_run(either, helpers, files, monkeypatch):
    for helper in helpers:
        helper.process.kill()
        helper.process.wait()
    pace(either, monkeypatch, on_gpu=True)
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        list(outcomes_of(helped_by(helpers, either), files, {}))


def test_few_files_and_the_cpu_backend_get_no_helpers(either, helpers, monkeypatch):
    with helpers_for(4999) as none:
        assert none == []
    pace(either, monkeypatch, on_gpu=False)
    assert helped_by(helpers, either) is either and not running(helpers)
