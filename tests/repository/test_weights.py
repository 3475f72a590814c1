import numpy as np
import pytest
import safetensors.numpy

import fusedet
from fusedet.core.errors import ModelError
from fusedet.graph.families.architectures import as_onnx
from fusedet.repository.weights import Weights, read_weights
from tests.support.data import resnet18

SAMPLE = "3\nconv.weight 2 3f800000 c0200000\nbn.num_batches_tracked 1 40e00000\nnone 0\n"


def test_writing_gives_the_format_and_reading_every_bit_back(tmp_path):
    state = {"conv.weight": [[1, -2.5]], "bn.num_batches_tracked": np.int64(7), "none": []}
    fusedet.write_wts(state, path := tmp_path / "a.wts")
    assert path.read_text() == SAMPLE
    bits = np.random.default_rng(0).integers(0, 2**32, 999, np.uint32)
    fusedet.write_wts({"any": bits.view("f4")}, path)
    assert (fusedet.read_wts(path)["any"].view("u4") == bits).all()


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace(" 2 ", " 2  ").upper().replace("CONV.WEIGHT", "conv.weight"),
        f"\ufeff{SAMPLE}\n\n",
    ],
)
def test_other_writers_spellings_are_read(text, tmp_path):
    (path := tmp_path / "a.wts").write_bytes(text.encode())
    assert read_weights(path).take("conv.weight", 1, 2).tolist() == [[1, -2.5]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3\n", "4\n", "line 1: it says '4' tensors, but 3 follow"),
        ("3\n", "three\n", "line 1 is not"),
        ("weight 2", "weight 3", "line 2: conv.weight has the count 3, but 2 values"),
        ("c0200000", "c02g0000", "line 2: value 2 of conv.weight is 'c02g0000'"),
        ("3f800000 c0200000", "3f8000 00c0200000", "line 2: value 1 of conv.weight"),
        ("none 0", "none", "line 4: none has no count"),
        ("none 0", "conv.weight 0", "line 4: conv.weight is also on line 2"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, message, tmp_path):
    (path := tmp_path / "a.wts").write_text(SAMPLE.replace(old, new))
    with pytest.raises(ModelError, match=message):
        read_weights(path)


def test_safetensors_are_known_by_their_bytes(tmp_path):
    safetensors.numpy.save_file({"a": np.ones((2, 3), "f2")}, path := tmp_path / "a.bin")
    assert read_weights(path).take("a", 6).tolist() == [1] * 6
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ModelError, match="cannot be read"):
        read_weights(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.pop("layer2.0.bn1.bias"),
            r"no tensor layer2.0.bn1.bias.*after layer2.0.bn1.weight \(line \d+\)",
        ),
        (
            lambda t: t.update({"bn1.bias": np.ones(3)}),
            r"bn1.bias \(line 2\) has 3 values.*needs 64",
        ),
        (lambda t: t.update({"layer1.2.x": np.ones(3)}), r"layer1.2.x \(line \d+\) is not part of"),
    ],
)
def test_weights_that_do_not_fit_the_network_are_named(change, message, tmp_path):
    change(tensors := dict(sorted(read_weights(resnet18()).tensors.items())))
    lines = {name: number for number, name in enumerate(tensors, 2)}
    with pytest.raises(ModelError, match=message):
        as_onnx("resnet18", Weights(tmp_path, tensors, lines), None)
