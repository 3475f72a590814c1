"""fusedet eval"""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusedet.cli.detector_options import detector_options
from fusedet.core.errors import FusedetError

if TYPE_CHECKING:
    from fusedet.sdk.base import BaseDetector


@click.command(name="eval")
@click.argument("path", metavar="DATASET", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--truth",
    type=click.Path(exists=True, path_type=Path),
    help="A COCO JSON file, a folder of YOLO or VOC files, or a data.yaml that names the classes."
    "  [default: found in DATASET]",
)
@click.option("--split", metavar="NAME", help="The part of DATASET to score.  [default: val]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option(
    "--plots",
    type=click.Path(file_okay=False, path_type=Path),
    help="Draw a confusion matrix and PR curves in this folder.",
)
@click.option(
    "--min-map", type=click.FloatRange(0, 1), help="Exit with status 1 if mAP50-95 is lower."
)
@detector_options
def evaluate(
    path: Path,
    truth: Path | None,
    split: str | None,
    as_json: bool,
    plots: Path | None,
    min_map: float | None,
    open_detector: Callable[[], "BaseDetector"],
    parameters: dict[str, Any],
) -> None:
    """Print mAP, precision and recall, overall and for each class.

    DATASET is a data.yaml, a COCO JSON file, or a folder of images with YOLO, COCO or Pascal VOC
    labels. --conf is 0.001 unless it is given.
    """
    from fusedet.evaluation import report
    from fusedet.evaluation.classes import use_model_ids
    from fusedet.evaluation.evaluate import score_dataset
    from fusedet.evaluation.layouts import read_dataset
    from fusedet.offline.failures import Failures, printable

    failures = Failures()
    dataset = read_dataset(path, truth, split, failures.report)
    if plots:
        _check_plots(plots, [] if dataset.format == "COCO" else dataset.image_paths)
    for line in report.describe(dataset):
        click.echo(printable(line), err=True)
    with open_detector() as detector:
        if not detector._task().finds_boxes:
            raise FusedetError("The model is a classifier, and eval scores only detectors.")
        names = detector.class_names
        use_model_ids(dataset, names, parameters["classes"])
        kinds = score_dataset(dataset, detector, parameters, failures)
    click.echo(report.as_json(kinds, names, dataset) if as_json else report.as_tables(kinds, names))
    *_, scores = kinds.values()  # of the shapes, if there are any
    if plots:
        from fusedet.evaluation.plots import write_plots

        write_plots(scores, names, plots)
    if failures.count:
        raise FusedetError(f"{failures.count} could not be scored, and the figures leave them out.")
    # To the table's precision, so that a figure copied from it passes.
    if min_map is not None and not round(scores.overall.map50_95, 4) >= round(min_map, 4):
        raise FusedetError(
            f"mAP50-95 is {scores.overall.map50_95:.4f}, which is below --min-map {min_map:g}."
        )


def _check_plots(folder: Path, image_folders: Sequence[Path]) -> None:
    """Checks that the plots can be written, before the slow evaluation starts."""
    from fusedet.repository.files import require_writable

    if not importlib.util.find_spec("matplotlib"):
        raise FusedetError('--plots needs Matplotlib. Run pip install "fusedet[plots]".')
    for images in image_folders:
        if folder.resolve().is_relative_to(images.resolve()):
            raise FusedetError(
                f"The next run would score the plots in {folder} as part of {images}. "
                "Give --plots a folder outside it."
            )
    require_writable(folder)
