"""The tuned recipe's heads for masks, keypoints and oriented boxes."""

import numpy as np
import pytest

from fusedet.graph.optimize import optimize
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from fusedet.runtime.local import run_images
from fusedet.spec.params import NmsParams
from tests.support.networks import saved
from tests.support.references import as_table
from tests.support.task_networks import smooth_picture, with_extras, with_ultralytics_head


def found_with(optimized):
    layout = optimized.spec.layout
    worker = CpuWorker({0: CpuModel(optimized.model.SerializeToString(), layout, 1)})
    pictures = [smooth_picture(96, 64, seed) for seed in (0, 1)]
    return run_images(worker, layout, pictures, NmsParams(conf=0.3, iou=0.9, max_det=20))[1]


@pytest.mark.parametrize(
    ("task", "direct"), [("segment", 0), ("pose", 0), ("pose", 1), ("obb", 0), ("obb", 1)]
)
def test_a_fused_head_gives_what_the_export_gives(task, direct, tmp_path):
    source = saved(with_ultralytics_head(task, direct, (64, 96)), tmp_path)
    native, tuned = optimize(source, "native"), optimize(source, "tuned")
    assert ("OrientedHead_TRT" if task == "obb" else "ExtrasHead_TRT") in tuned.spec.plugins
    # Only the two that read the image are left, though the branch has 12 channels.
    assert [node.op_type for node in tuned.model.graph.node].count("Conv") == 2
    expected, actual = found_with(native), found_with(tuned)
    assert len(expected) > 5
    np.testing.assert_allclose(as_table(actual), as_table(expected), atol=0.01)
    for ours, theirs in zip(actual.extras, expected.extras, strict=True):
        if task == "segment":
            assert theirs.cells().any() and (ours.cells() == theirs.cells()).mean() > 0.999
        else:
            np.testing.assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.parametrize("task", ["pose", "obb"])
def test_a_head_that_decodes_in_another_way_is_left_as_it_is(task, tmp_path):
    spec = optimize(saved(with_extras(task), tmp_path), "tuned").spec
    assert not any("Head" in name for name in spec.plugins) and "FusedConv_TRT" in spec.plugins
