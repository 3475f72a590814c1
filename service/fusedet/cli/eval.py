"""fusedet eval"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusedet.cli.detecting import detecting_options
from fusedet.errors import FusedetError

if TYPE_CHECKING:
    from fusedet.library.detecting import Detecting

_CONF = 0.001  # Precision is measured down to the faintest boxes.


@click.command(name="eval")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--truth",
    type=click.Path(exists=True, path_type=Path),
    help="A COCO JSON file, or a folder of YOLO text files.  [default: FOLDER's "
    "*annotations*.json; or text files in labels/ for images/, or beside the images]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@detecting_options
def evaluate(
    folder: Path,
    truth: Path | None,
    as_json: bool,
    open_detecting: Callable[[], "Detecting"],
    parameters: dict[str, Any],
) -> None:
    """Print mAP, overall and for each class, on a FOLDER of labelled images.

    --conf is 0.001 unless it is given.
    """
    from fusedet.offline.crew import Crew, helpers_for
    from fusedet.offline.failures import Failures, shown
    from fusedet.offline.running import detect_in
    from fusedet.offline.scoring import Scorer
    from fusedet.offline.task import KeepDetections
    from fusedet.offline.truth import find_truth, read_dataset

    failures, scorer, truth = Failures(), Scorer(), find_truth(folder, truth)
    parameters["conf"] = _CONF if parameters["conf"] is None else parameters["conf"]
    with open_detecting() as detecting:
        names = detecting.class_names
        dataset = read_dataset(folder, truth, names, failures.report)
        with helpers_for(len(dataset.objects)) as helpers:
            crew = Crew(KeepDetections(), detecting, parameters, helpers)
            for item, found in detect_in(list(dataset.objects), crew, failures):
                scorer.add(found, dataset.objects[item.source], dataset.is_relative)
    if not scorer.images:
        raise FusedetError(f"None of the images could be read. Check that they are in {folder}.")
    overall, by_class = scorer.scores()
    if as_json:
        classes = [
            {"class": kind, "name": names[kind], **vars(each)} for kind, each in by_class.items()
        ]
        click.echo(json.dumps({"images": scorer.images, **vars(overall), "classes": classes}))
    else:
        rows = [(shown(names[kind]), score) for kind, score in by_class.items()]
        click.echo(f"{'Class':24} Objects  mAP50 mAP50-95")
        for name, score in [*rows, (f"All, in {scorer.images:,} images", overall)]:
            click.echo(f"{name:24} {score.objects:7} {score.map50:6.4f} {score.map50_95:8.4f}")
    if failures.count:
        raise FusedetError(f"{failures.count} could not be read, and the figures leave them out.")
