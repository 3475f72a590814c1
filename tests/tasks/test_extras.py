"""Masks, keypoints and oriented boxes, on small networks, everywhere that boxes go."""

import json

import cv2
import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton

import fusedet
from fusedet.graph.optimize import stored_spec
from fusedet.tasks.detections import from_json
from fusedet.vision import masks
from tests.support.backends import model_folder
from tests.support.data import ROOT
from tests.support.images import encode, opened
from tests.support.manual import blocks
from tests.support.networks import saved
from tests.support.server import Server, assert_refused, run_fusedet
from tests.support.task_networks import TASKS, overlap, smooth_picture, with_extras

PICTURE = smooth_picture()
PNG, PLANES = encode(PICTURE), PICTURE.transpose(2, 0, 1)[None].astype(np.float32) / 255
FIELDS = {"segment": "segments", "pose": "keypoints", "obb": "corners"}
FEW = {"conf": 0, "max_det": 5}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("engines")
    for task in TASKS:
        model_folder(folder / task, with_extras(task))
    model_folder(folder / "the-detector", tiny)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server("--model", folder, "--backend", "cpu", "--http-processes", 1) as running:
        yield running


def post(server, task, body=PNG, **parameters):
    return server.client.post(f"/v1/models/{task}/detect", content=body, params=FEW | parameters)


def found_by(server, task, body=PNG, **parameters):
    return from_json(post(server, task, body, **parameters).raise_for_status().json()["images"][0])


def raw_outputs(task):
    session = onnxruntime.InferenceSession(with_extras(task).SerializeToString())
    return session.run(None, {"images": PLANES})


def best_column(task):
    """The most confident anchor's centre and size, its extras, and any prototypes."""
    (output,), *prototypes = raw_outputs(task)
    column = output[:, output[4:7].max(axis=0).argmax()]
    return column[:4], column[7:], *prototypes


def test_a_mask_is_the_prototypes_sum_within_its_box(server):
    (x, y, width, height), coefficients, prototypes = best_column("segment")
    logits = cv2.resize(np.tensordot(coefficients, prototypes[0], 1), (64, 64))
    rows, columns = np.indices((64, 64))
    expected = (logits > 0) & (abs(columns - x) < width / 2) & (abs(rows - y) < height / 2)
    runs, outlined = found_by(server, "segment", masks="rle"), found_by(server, "segment")
    assert 20 < expected.sum() < 4000 and runs.segments is None and outlined.rles is None
    np.testing.assert_array_equal(runs.to_masks()[0], expected)
    filled = outlined.to_masks()[0]  # with its holes
    assert filled[expected].all() and overlap(filled, expected) > 0.8
    assert found_by(server, "segment", masks="none").to_masks() is None


def test_keypoints_are_those_of_the_boxs_anchor(server):
    expected = best_column("pose")[1].reshape(-1, 3).clip(0, 64)
    np.testing.assert_allclose(found_by(server, "pose").keypoints[0], expected, atol=0.01)


def test_an_oriented_box_has_its_four_corners(server):
    (x, y, width, height), (angle,) = best_column("obb")
    expected = cv2.boxPoints(((x, y), (width, height), np.degrees(angle)))
    corners = found_by(server, "obb").corners[0]
    np.testing.assert_allclose(sorted(corners.tolist()), sorted(expected.tolist()), atol=0.02)
    assert len(found_by(server, "obb", max_det=99, iou=0.01)) < 80 / 2
    assert len(found_by(server, "obb", max_det=99, iou=1)) == 80


@pytest.mark.parametrize("task", TASKS)
def test_shapes_are_in_the_pixels_of_the_image_that_was_sent(server, task):
    """The large image is letterboxed to the same input as the small, padded one."""
    padded = np.full_like(PICTURE, 114)
    padded[16:48] = PICTURE[16:48]
    large = PICTURE[16:48].repeat(3, 0).repeat(3, 1)
    small, found = (found_by(server, task, encode(each), masks="rle") for each in (padded, large))
    if task == "segment":
        expected = small.to_masks()[:, 16:48].repeat(3, 1).repeat(3, 2)
        assert expected.any() and (found.to_masks() == expected).all()
    else:
        expected = (getattr(small, FIELDS[task])[..., :2] - (0, 16)) * 3
        expected = expected.clip(0, (192, 96)) if task == "pose" else expected
        np.testing.assert_allclose(getattr(found, FIELDS[task])[..., :2], expected, atol=0.05)


@pytest.mark.parametrize("task", TASKS)
def test_a_tiles_shapes_move_with_its_boxes(server, task):
    canvas = np.full((64, 166, 3), 128, np.uint8)
    canvas[:, -64:] = PICTURE
    alone = found_by(server, task, max_det=300)
    tiled = found_by(server, task, encode(canvas), tile=True, max_det=300)
    is_moved = np.abs(tiled.boxes[:, None, 2] - alone.boxes[:, 2] - 102) < 0.02
    pairs = np.argwhere(is_moved & (tiled.confidences[:, None] == alone.confidences))
    assert len(pairs)
    for at, own in pairs:
        moved = getattr(tiled, FIELDS[task])[at][:, :2] - getattr(alone, FIELDS[task])[own][:, :2]
        np.testing.assert_allclose(moved, [(102, 0)] * len(moved), atol=0.02)


@pytest.mark.parametrize("task", TASKS)
def test_a_detector_and_a_client_agree_and_reach_supervision(server, folder, task):
    with fusedet.Detector(folder / task, backend="cpu") as own:
        local, nothing = own.detect(PNG, **FEW), own.detect(PNG, conf=1)
    with fusedet.Client(server.url, model=task) as client:
        remote, _ = client.detect_many([PNG, smooth_picture(seed=1)], **FEW)
    assert len(local) > 2 and not len(nothing) and not len(nothing.to_supervision())
    for ours, theirs in zip(*(getattr(e, FIELDS[task]) for e in (local, remote)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.011)
    converted = remote.to_supervision()
    assert (converted.mask is not None, "xyxyxyxy" in converted.data) == (
        task == "segment",
        task == "obb",
    )


def test_the_manuals_way_from_keypoints_to_supervision(server):
    (script,) = blocks(ROOT / "docs/tasks.md", "python")
    exec(script, some := {"found": found_by(server, "pose")})
    exec(script, nothing := {"found": found_by(server, "pose", conf=1)})
    assert (len(some["points"]), len(nothing["points"])) == (FEW["max_det"], 0)
    for (xy, confidences, *_), expected in zip(
        some["points"], some["found"].keypoints, strict=True
    ):
        np.testing.assert_array_equal(np.column_stack([xy, confidences]), expected)


@pytest.mark.parametrize("task", TASKS)
def test_the_open_inference_protocol_has_both_ways(server, task):
    images = triton.InferInput("encoded_images", [1], "BYTES")
    planes = triton.InferInput("images", PLANES.shape, "FP32")
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert [each["name"] for each in client.get_model_metadata(task)["inputs"]] == ["images"]
        raw = client.infer(task, [planes.set_data_from_numpy(PLANES)])
        images.set_data_from_numpy(np.array([PNG], object))
        reply, expected = client.infer(task, [images], parameters=FEW), found_by(server, task)
    for output, values in zip(raw.get_response()["outputs"], raw_outputs(task), strict=True):
        np.testing.assert_allclose(raw.as_numpy(output["name"]), values, atol=1e-3)
    if task == "segment":
        outline = json.loads(reply.as_numpy("masks")[0, 0])
        np.testing.assert_allclose(outline["x"], expected.segments[0][:, 0], atol=0.01)
    else:
        shapes = getattr(expected, FIELDS[task])
        np.testing.assert_allclose(reply.as_numpy(FIELDS[task])[0], shapes, atol=0.01)


def test_the_plain_detector_keeps_the_default_routes(server):
    assert server.post(PNG).json()["metadata"]["model"] == "the-detector"
    listed = [(m["name"], m["task"]) for m in server.client.get("/v1/models").json()["models"]]
    assert listed == [
        *((task, "tensors") for task in sorted(TASKS)),
        ("the-detector", "detect"),
        *((task, task) for task in sorted(TASKS)),
    ]


@pytest.mark.parametrize("task", TASKS)
def test_annotated_pictures_show_the_shapes(server, task):
    from fusedet.vision.drawing import draw_detections

    large = encode(pixels := cv2.resize(PICTURE, (640, 640)))
    drawn = np.asarray(opened(post(server, task, large, format="png", masks="rle").content))
    only_boxes = np.asarray(draw_detections(pixels, found_by(server, task, large)))
    assert (drawn != only_boxes).any(axis=2).sum() > 500


def test_the_page_draws_each_kind(server):
    from tests.support.browser import chromium, expect, pick, snap, visits

    with chromium() as browser, visits(browser) as visit:
        page = visit(server)
        pick(page, PNG, "a.png")
        page.get_by_label("Confidence").fill("0")
        for task, shape in (("segment", ".mask"), ("pose", ".joints"), ("obb", ".corners")):
            page.get_by_label("Model").select_option(label=task)
            expect(page.locator(f"#boxes svg {shape}").first).to_be_attached()
            snap(page, task)


def test_the_cost_of_masks_is_bounded(server, folder, monkeypatch):
    assert_refused(post(server, "segment", masks="png"), 400, "invalid_parameter", "masks")
    monkeypatch.setattr(masks, "MAX_POINTS", 400)
    monkeypatch.setattr(masks, "MAX_RUNS", 400)
    many = {"conf": 0, "iou": 1}
    assert sum(map(len, found_by(server, "segment", **many, max_det=300).segments)) > 400
    with fusedet.Detector(folder / "segment", backend="cpu") as own:
        assert 0 < sum(map(len, own.detect(PNG, **many).segments)) <= 400
        with pytest.raises(fusedet.Refusal, match="Ask for masks=outline"):
            own.detect(PNG, **many, masks="rle")


@pytest.mark.parametrize("task", TASKS)
def test_detect_writes_them_as_yolo_and_coco(server, task, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    command = ["detect", tmp_path / "a.png", "--url", server.url, "--model", task]
    command += ["--conf", 0, "--max-det", 5, "--format"]
    assert run_fusedet(*command, "yolo", "-o", tmp_path / "labels").returncode == 0
    row = np.array((tmp_path / "labels/a.txt").read_text().split("\n")[0].split(), float)
    entry, found = json.loads(run_fusedet(*command, "coco").stdout)[0], found_by(server, task)
    points = getattr(found, FIELDS[task])[0]
    written = row[5:].reshape(-1, 3)[:, :2] if task == "pose" else row[1:].reshape(-1, 2)
    np.testing.assert_allclose(written * 64, points[:, :2].clip(0, 64), atol=0.01)
    if task == "segment":
        assert entry["segmentation"] == found_by(server, task, masks="rle").rles[0]
    else:
        written = entry["keypoints"] if task == "pose" else entry["segmentation"][0]
        assert written == pytest.approx(points.ravel(), abs=0.01)


def test_the_wrong_task_is_named(tmp_path):
    with pytest.raises(fusedet.FusedetError, match="Change the task from obb to pose"):
        fusedet.Detector(saved(with_extras("pose"), tmp_path), backend="cpu", task="obb")


def test_optimize_writes_plain_tensors_unless_it_is_told_the_task(tmp_path):
    import onnx

    source, output = saved(with_extras("pose"), tmp_path), tmp_path / "out.onnx"
    assert "add --task pose" in run_fusedet("optimize", source, "-o", output).stderr
    assert stored_spec(onnx.load(output)).format_version == 1
    assert run_fusedet("optimize", source, "-o", output, "--task", "pose").returncode == 0
    with fusedet.Detector(output, backend="cpu") as own:
        assert own.detect(PNG, **FEW).keypoints.shape == (5, 17, 3)
