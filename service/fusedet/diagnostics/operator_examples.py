"""Finds inputs and attributes with which each operator can be checked."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from fusedet.builder.tuning.chains import tiled_attributes
from fusedet.builder.tuning.tactics import candidates
from fusedet.graph.exporting import attributes_of, evaluate, operator_name
from fusedet.graph.optimize import optimize
from fusedet.graph.sample import save_sample
from fusedet.ops import OPERATORS
from fusedet.ops.deformable_attention import DEFORMABLE_ATTENTION
from fusedet.ops.detect_head import DETECT_HEAD
from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.multi_head_attention import MULTI_HEAD_ATTENTION
from fusedet.ops.operator import DOMAIN
from fusedet.ops.passing_anchors import PASSING_ANCHORS
from fusedet.ops.resnet_stem import RESNET_STEM
from fusedet.ops.task_heads import EXTRAS_HEAD, ORIENTED_HEAD
from fusedet.ops.tiled_conv import TILED_CONV
from fusedet.repository.models import Model
from fusedet.spec.model import ModelSpec


@dataclass(frozen=True)
class Case:
    inputs: list[np.ndarray]
    attributes: Mapping[str, Any]


def examples_from(model: Model | None) -> dict[str, list[Case]]:
    """Collects each operator's inputs from one run of `model`, or else of the sample model."""
    with tempfile.TemporaryDirectory() as folder:
        sample = optimize(save_sample(Path(folder)), "tuned")
    examples = _cases_in(sample.model, sample.spec)
    examples |= _examples_for_tuning(examples[FUSED_CONV.name])
    examples |= _beyond_the_sample(examples[DETECT_HEAD.name][0])
    if model:
        own = optimize(model.source, "tuned", model.image_size, None, model.graph_options)
        examples |= _cases_in(own.model, own.spec)
    return examples


def _examples_for_tuning(convolutions: list[Case]) -> dict[str, list[Case]]:
    """Examples of the operators that only a build adds, when it times the kernels."""
    tiled = []
    for case in (each for each in convolutions if not each.attributes["depthwise"]):
        attributes = tiled_attributes(case.attributes)
        attributes["tactics"] = [1, *candidates(attributes)[0]]
        *maps, weights, bias = case.inputs
        tiled.append(Case([*maps, weights.ravel(), bias], attributes))
    logits = np.random.default_rng(0).normal(-2, 1, (2, 19, 9, 7)).astype(np.float32)
    anchors = Case([logits, np.array([0.25, 0.5], np.float32)], {})
    return {TILED_CONV.name: tiled, PASSING_ANCHORS.name: [anchors]}


def _beyond_the_sample(head: Case) -> dict[str, list[Case]]:
    """Examples for the built-in operators that a plain YOLO does not use."""
    random, count = np.random.default_rng(0), 2 * len(head.attributes["strides"])
    maps, (conf, *_, class_mask) = head.inputs[:count], head.inputs[count:]

    def noise(*shape: int) -> np.ndarray:
        return random.uniform(-1.2, 1.2, shape).astype(np.float32)

    def with_branch(width: int) -> list[np.ndarray]:
        pairs = zip(maps[::2], maps[1::2], strict=True)
        return [e for a, b in pairs for e in (a, b, noise(len(a), width, *a.shape[2:]))]

    keypoints = {**head.attributes, "width": 51, "keypoint_size": 3, "direct": 0}
    angles = {name: head.attributes[name] for name in ("strides", "classes", "bins")}
    angles |= {"anchors": sum(each[0, 0].size for each in maps[::2]), "direct": 0}
    sampling = {"levels": [6, 8, 4, 3, 4, 2], "heads": 2, "channels": 16}
    sampled = [noise(3, 60, 2, 16), noise(6, 1, 50, 6), noise(6, 50, 6, 2)]
    tokens = [noise(3, count, 64) for count in (50, 70, 70)]
    stem = [random.integers(1 << 24, size=(2, 37, 50), dtype=np.int32), noise(64, 3, 7, 7) / 9]
    levels = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.25]}
    return {
        EXTRAS_HEAD.name: [Case([*with_branch(51), *head.inputs[count:]], keypoints)],
        ORIENTED_HEAD.name: [Case([*with_branch(1), conf, class_mask], angles)],
        DEFORMABLE_ATTENTION.name: [Case(sampled, sampling)],
        MULTI_HEAD_ATTENTION.name: [Case(tokens, {"heads": 2, "scale": 1.0})],
        RESNET_STEM.name: [Case([*stem, noise(64)], levels)],
    }


def _cases_in(model: onnx.ModelProto, spec: ModelSpec) -> dict[str, list[Case]]:
    nodes = [node for node in model.graph.node if node.domain == DOMAIN]
    probed, feeds = onnx.ModelProto(), spec.layout.sample_feeds()
    probed.CopyFrom(model)
    values = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    values |= feeds
    names = sorted({name for node in nodes for name in node.input} - values.keys())
    for name in set(names) - {each.name for each in model.graph.output}:
        probed.graph.output.add(name=name)
    values |= zip(names, evaluate(probed, feeds, names) if names else (), strict=True)
    cases: dict[str, list[Case]] = {}
    for node in nodes:
        operator, given = OPERATORS[operator_name(node.op_type)], attributes_of(node)
        attributes = {name: given[name] for name in operator.attributes}
        cases.setdefault(operator.name, []).append(
            Case([values[n] for n in node.input], attributes)
        )
    return cases
