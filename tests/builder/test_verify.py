import numpy as np
import pytest

from fusedet.builder import verify
from fusedet.builder.verify import check_against_cpu
from fusedet.core.errors import GpuError
from fusedet.graph.optimize import optimize
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from tests.support.deformable_network import deformable_detr
from tests.support.networks import detector, saved
from tests.support.task_networks import with_extras


class Distorted(CpuWorker):
    change = 0

    def run(self, jobs):
        outcome = super().run(jobs)
        outcome.rows[:] += self.change
        return outcome


@pytest.mark.parametrize("change", [(9, 0, 0, 0, 0, 0), (0, 0, 0, 0, -0.1, 0), (0, 0, 0, 0, 0, 1)])
def test_wrong_boxes_scores_or_classes_are_caught(change, tmp_path):
    optimized = optimize(saved(detector(), tmp_path), "standard")
    layout = optimized.spec.layout
    models = {0: CpuModel(optimized.model.SerializeToString(), layout, 1)}
    worker = Distorted(models)
    assert check_against_cpu(worker, CpuWorker(models), layout, 4) == 1
    worker.change = change
    with pytest.raises(GpuError, match="agree with ONNX Runtime"):
        check_against_cpu(worker, CpuWorker(models), layout, 4)


@pytest.mark.parametrize("task", ["detect", "pose", "obb"])
def test_boxes_that_are_wrong_only_with_a_threshold_are_caught(task, tmp_path):
    class WrongWhenSparse(CpuWorker):
        def run(self, jobs):
            outcome = super().run(jobs)
            outcome.rows[:, 0] += 99 * (jobs["conf"][0] > 0)
            return outcome

    model = detector() if task == "detect" else with_extras(task)
    optimized = optimize(saved(model, tmp_path), "native")
    layout = optimized.spec.layout
    models = {0: CpuModel(optimized.model.SerializeToString(), layout, 1)}
    verify.check_sparse_head(CpuWorker(models), layout, 4)
    with pytest.raises(GpuError, match="change with `conf`"):
        verify.check_sparse_head(WrongWhenSparse(models), layout, 4)


@pytest.mark.parametrize("batch", [1, 9, 16])
def test_one_wrong_image_at_one_batch_size_is_caught(batch, tmp_path):
    class WrongAtTheEnd(CpuWorker):
        def run(self, jobs):
            outcome = super().run(jobs)
            outcome.rows[-outcome.counts[-1] :, 0] += 9 * (len(jobs) == batch)
            return outcome

    optimized = optimize(saved(detector(), tmp_path), "standard")
    layout = optimized.spec.layout
    models = {0: CpuModel(optimized.model.SerializeToString(), layout, 1)}
    with pytest.raises(GpuError, match=f"at batch {batch}\\."):
        check_against_cpu(WrongAtTheEnd(models), CpuWorker(models), layout, 16)


@pytest.mark.parametrize(
    ("task", "column", "change"), [("pose", -2, 9), ("pose", -1, 0.2), ("obb", -1, np.pi / 2)]
)
def test_wrong_keypoints_or_angles_are_caught(task, column, change, tmp_path):
    optimized = optimize(saved(with_extras(task), tmp_path), "native")
    layout = optimized.spec.layout
    models = {0: CpuModel(optimized.model.SerializeToString(), layout, 1)}
    worker = Distorted(models)
    assert check_against_cpu(worker, CpuWorker(models), layout, 2) == 1
    worker.change = np.eye(6 + layout.extra_width, dtype=np.float32)[column] * change
    with pytest.raises(GpuError, match=r"scores and (keypoints|angles) agree"):
        check_against_cpu(worker, CpuWorker(models), layout, 2)


@pytest.mark.parametrize("wrong_images", [1, 3])
def test_a_model_that_any_change_unsettles_is_still_checked(wrong_images, tmp_path, monkeypatch):
    class WrongAtTheEnd(CpuWorker):
        def run(self, jobs):
            outcome = super().run(jobs)
            outcome.rows[-outcome.counts[-wrong_images:].sum() :, 0] += 99 * (len(jobs) == 3)
            return outcome

    monkeypatch.setattr(verify, "_nudge", lambda image: 255 - image)
    optimized = optimize(saved(deformable_detr(), tmp_path), "native")
    layout = optimized.spec.layout
    models = {0: CpuModel(optimized.model.SerializeToString(), layout, 1)}
    assert layout.detr and check_against_cpu(CpuWorker(models), CpuWorker(models), layout, 3) == 1
    with pytest.raises(GpuError, match="at batch 3"):
        check_against_cpu(WrongAtTheEnd(models), CpuWorker(models), layout, 3)


def test_wrong_masks_are_caught(tmp_path):
    class WithMirroredPrototypes(CpuModel):
        def run(self, *arguments):
            *others, prototypes = super().run(*arguments)
            return [*others, prototypes[..., ::-1]]

    optimized = optimize(saved(with_extras("segment"), tmp_path), "native")
    layout, content = optimized.spec.layout, optimized.model.SerializeToString()
    right, wrong = (
        CpuWorker({0: kind(content, layout, 1)}) for kind in (CpuModel, WithMirroredPrototypes)
    )
    assert check_against_cpu(right, right, layout, 2) == 1
    with pytest.raises(GpuError, match="scores and masks agree"):
        check_against_cpu(wrong, right, layout, 2)
