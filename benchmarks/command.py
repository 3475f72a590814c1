"""Times `fusedet detect` in each format, on a folder of hard links to the pictures."""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson

from benchmarks.load import is_same_image

_FILES = 30_000


def measure_command(pictures: Path, scratch: Path, kind: str, *arguments: object) -> dict:
    originals, folder = sorted(pictures.glob("*.jpg")), scratch / "folder"
    folder.mkdir(exist_ok=True)
    for index in range(len(os.listdir(folder)), _FILES):
        os.link(originals[index % len(originals)], folder / f"{index:06}.jpg")
    command = [sys.executable, "-m", "fusedet", "detect", folder, "--format", kind, *arguments]
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        output, start = Path(temporary, kind), time.perf_counter()
        done = subprocess.run([*map(str, command), "-o", output], capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(done.stderr)
        rate = float(re.search(r"([\d,]+) a second", done.stderr)[1].replace(",", ""))
        result = {"rate": rate, "seconds": seconds, "wrote": _written(kind, output, len(originals))}
    print(f"  detect {kind} {arguments[0]} {result}", flush=True)
    return result


def _written(kind: str, output: Path, originals: int) -> str:
    """So that a format cannot be quick by leaving something out."""
    if kind == "annotated":
        whole = sum(file.read_bytes().endswith(b"\xff\xd9") for file in output.iterdir())
        return f"{whole:,} whole JPEGs"
    if kind == "yolo":
        lines = [file.read_bytes().count(b"\n") for file in output.iterdir()]
        return f"{sum(lines):,} boxes in {len(lines):,} files"
    if kind == "coco":
        return f"{len(orjson.loads(output.read_bytes())):,} boxes"
    rows = output.read_bytes().splitlines()
    if kind == "csv":
        classes = (row["class"] for row in csv.DictReader(map(bytes.decode, rows)))
        return f"{sum(map(bool, classes)):,} boxes"
    if kind == "table":
        return f"{sum(not row.startswith(b'(nothing)') for row in rows[1:]):,} boxes"
    images = list(map(orjson.loads, rows))
    wrong = sum(not is_same_image(each, images[at % originals]) for at, each in enumerate(images))
    boxes = sum(len(each["results"]) for each in images)
    return f"{boxes:,} boxes; {wrong} of {len(images):,} images wrong"
