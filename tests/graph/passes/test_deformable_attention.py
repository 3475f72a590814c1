import numpy as np
import pytest

import fusedet
from fusedet.graph.for_tensorrt import for_tensorrt, tensor_precisions
from fusedet.graph.optimize import optimize
from fusedet.spec.options import GraphOptions
from tests.support.deformable_network import deformable_detr
from tests.support.networks import saved
from tests.support.task_networks import smooth_picture

FUSED = GraphOptions(task="detect", use_plugins=("DeformableAttention",))


def test_the_fused_node_gives_each_image_of_a_batch_what_the_export_gives(tmp_path):
    source, found = saved(deformable_detr(), tmp_path), []
    assert optimize(source, "native", options=FUSED).spec.plugins == {
        "DeformableAttention_TRT": "1"
    }
    assert not optimize(source, "native").spec.plugins
    pictures = [smooth_picture(seed=seed) for seed in range(3)]
    for plugins in (), FUSED.use_plugins:
        with fusedet.Detector(source, backend="cpu", use_plugins=plugins) as detector:
            found.append(list(detector.detect_many(pictures, conf=0)))
    for theirs, ours in zip(*found, strict=True):
        assert len(theirs) == 40
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.01)
        np.testing.assert_allclose(ours.confidences, theirs.confidences, atol=1e-4)


def test_in_fp16_only_its_positions_stay_fp32(tmp_path):
    fused = optimize(saved(deformable_detr(), tmp_path), "native", options=FUSED)
    precisions = tensor_precisions(typed := for_tensorrt(fused.model, "fp16"))
    (node,) = (each for each in typed.graph.node if each.op_type == "DeformableAttention_TRT")
    assert [precisions[each] for each in (*node.input, *node.output)] == [
        "fp16",
        "fp16",
        "fp32",
        "fp16",
    ]
    positions = next(each for each in typed.graph.node if each.op_type == "Tanh")
    assert precisions[positions.output[0]] == precisions["boxes"] == "fp32"


@pytest.mark.parametrize("sampling", [{"align_corners": 1}, {"padding_mode": "border"}])
def test_attention_that_samples_in_another_way_is_refused(sampling, tmp_path):
    with pytest.raises(fusedet.FusedetError, match="Leave out --use-plugin DeformableAttention"):
        optimize(saved(deformable_detr(**sampling), tmp_path), "native", options=FUSED)
