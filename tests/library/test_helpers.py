"""The processes that `fusedet detect` starts for a large folder."""

import numpy as np
import pytest

import fusedet
from fusedet.library.detecting import outcomes_of
from fusedet.offline.helpers import Helped
from tests.support import data
from tests.support.pictures import blank, encode, opened
from tests.support.server import eventually


@pytest.fixture
def helped(either):
    with Helped(either, 2) as helped:
        eventually(lambda: all(helper.is_ready() for helper in helped._helpers))
        yield helped
    assert all(helper.process.poll() is not None for helper in helped._helpers)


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


def test_a_refusal_or_a_lost_helper_ends_the_run(helped, files):
    with pytest.raises(fusedet.Refusal, match="no class 'buss'"):
        list(outcomes_of(helped, files, {"classes": "buss"}))
    for helper in helped._helpers:
        helper.process.kill()
    with pytest.raises(fusedet.FusedetError, match="reads the files was killed"):
        list(outcomes_of(helped, files, {}))
