"""python -m benchmarks.agreement --help"""

import json
from pathlib import Path

import click
import numpy as np

from benchmarks import servers
from benchmarks.accuracy import corners, pair_up
from benchmarks.image_sets import write_set
from benchmarks.load import answers_at_rest

# Partners are looked for among weaker boxes too, so that crossing the threshold is no difference.
_COMPARED_CONF, _PARTNER_CONF = 0.1, 0.05


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--model", required=True)
@click.option("--coco", type=Path, required=True, help="A folder with images/.")
@click.option("--output", type=Path, default="build/benchmark", show_default=True)
@click.argument("serving", nargs=-1)
def main(model, coco, output, serving) -> None:
    """Compares a server's boxes with the CPU's, one by one. SERVING are its further options."""
    pictures, answers = write_set("originals", coco / "images", output), []
    for options in serving, ("--backend", "cpu"):
        with servers.fusedet("--model", model, *options) as server:
            answers.append(answers_at_rest(f"{server.url}?conf={_PARTNER_CONF}", pictures))
    click.echo(json.dumps(differences(*answers), indent=1))


def differences(actual: list[dict], expected: list[dict]) -> dict:
    pairs = []
    for ours, theirs in zip(actual, expected, strict=True):
        compared = [each for each in theirs["results"] if each["confidence"] >= _COMPARED_CONF]
        pairs += pair_up(compared, ours["results"], least_iou=0.8, tolerance=0.2)
    found = [(a, b) for a, b in pairs if b]
    scores = np.array([b["confidence"] - a["confidence"] for a, b in found])
    pixels = [np.abs(np.subtract(corners(a), corners(b))).max() for a, b in found]
    return {
        "boxes": len(pairs),
        "without a partner": len(pairs) - len(found),
        "score bias": scores.mean(),
        "score median and p99": np.quantile(np.abs(scores), [0.5, 0.99]).tolist(),
        "pixels median and p99": np.quantile(pixels, [0.5, 0.99]).tolist(),
    }


if __name__ == "__main__":
    main()
