"""The most that one request's masks can cost: 1,000 of them, each as large as a huge image."""

import functools

import numpy as np
import pytest

from fusedet.core.errors import Refusal
from fusedet.graph.optimize import optimize
from fusedet.runtime.backend import BatchOutput
from fusedet.runtime.cpu.masks import render_masks
from fusedet.runtime.jobs import job_type, pack_job
from fusedet.runtime.masks import add_masks
from fusedet.tasks.base import ModelInput
from fusedet.tasks.detect import DetectParams
from fusedet.tasks.registry import task_of
from fusedet.vision.geometry import place_image
from fusedet.vision.masks import MAX_POINTS
from tests.support.networks import saved
from tests.support.task_networks import PROTOTYPES, with_extras

HUGE = ModelInput([], 0, place_image(10_900, 10_900, 640, 640))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    source = saved(with_extras("segment", (640, 640)), tmp_path_factory.mktemp("model"))
    return task_of(optimize(source, "native").spec)


def ask(task, box=(0, 0, 640, 640), **options):
    """The size of a worker's output for noisy masks, and the result that is made of it."""
    random, params = np.random.default_rng(0), task.resolve(DetectParams(**options), "model", 3)
    prototypes = random.normal(0, 1, (2, PROTOTYPES, 160, 160)).astype("f4")
    rows = np.hstack([[(*box, 0.5, 0)] * 1001, random.normal(0, 1, (1001, PROTOTYPES))]).astype(
        "f4"
    )
    jobs = np.frombuffer(pack_job(0, 0, 0, 0, HUGE, params.packed) * 2, job_type(3))
    render = functools.partial(render_masks, prototypes, rows[:, 6:], 4)
    output = add_masks(BatchOutput(np.array([1000, 1], "i4"), rows, 0), jobs, task.io, render)
    crowded, lone = task.finish([HUGE] * 2, np.split(output.rows, output.counts[:1]), params)
    assert isinstance(crowded, Refusal) or len(lone) == 1  # The limits are each image's own.
    return output.counts[0], crowded


def test_outlines_are_thinned_and_later_masks_are_coarse(task):
    size, found = ask(task)
    assert size < 6.4e6 and len(found) == 1000
    assert MAX_POINTS / 2 < sum(map(len, found.segments)) <= MAX_POINTS
    assert 10_000 < np.concatenate(found.segments[-100:]).max() <= 10_900


def test_too_many_run_lengths_are_refused(task):
    assert ask(task, masks="rle")[1].code == "image_too_large"


def test_without_masks_every_box_is_kept(task):
    size, found = ask(task, masks="none", tile=True)
    assert size < 50_000 and len(found) == 1000


@pytest.mark.parametrize(("box", "kept"), [((0, 0, 640, 640), 16), ((9, 0, 11, 640), 320)])
def test_a_tile_has_a_lower_limit_which_thin_boxes_reach_too(task, box, kept):
    size, found = ask(task, box, tile=True)
    assert size < 0.9e6 and len(found) == kept
