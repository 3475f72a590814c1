import pytest

from fusedet.builder.verify import check_against_cpu
from fusedet.core.errors import GpuError
from fusedet.graph.recipes import optimize
from fusedet.runtime.cpu.worker import CpuModel, CpuWorker
from tests.support.networks import detector, saved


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
    models = [CpuModel(optimized.model.SerializeToString(), layout, 1)]
    worker = Distorted(models)
    assert check_against_cpu(worker, CpuWorker(models), layout, 4) == 1
    worker.change = change
    with pytest.raises(GpuError, match="agree with ONNX Runtime"):
        check_against_cpu(worker, CpuWorker(models), layout, 4)


@pytest.mark.parametrize("batch", [1, 9, 16])
def test_one_wrong_image_at_one_batch_size_is_caught(batch, tmp_path):
    class WrongAtTheEnd(CpuWorker):
        def run(self, jobs):
            outcome = super().run(jobs)
            outcome.rows[-outcome.counts[-1] :, 0] += 9 * (len(jobs) == batch)
            return outcome

    optimized = optimize(saved(detector(), tmp_path), "standard")
    layout = optimized.spec.layout
    models = [CpuModel(optimized.model.SerializeToString(), layout, 1)]
    with pytest.raises(GpuError, match=f"at batch {batch}\\."):
        check_against_cpu(WrongAtTheEnd(models), CpuWorker(models), layout, 16)
