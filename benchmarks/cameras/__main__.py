"""python -m benchmarks.cameras --help"""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import click

from benchmarks.cameras import rtsp, watching
from benchmarks.cameras.clip import write_clip, write_looped
from benchmarks.cameras.one_file import time_detect, time_nvdec
from benchmarks.cameras.ultralytics_cameras import measure_ultralytics

_PATH = click.Path(exists=True, path_type=Path)
_PARTS = "cameras", "file", "memory", "ultralytics"
_MAX_DROPPED = 0.01


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.option("--coco", type=_PATH, required=True, help="A folder with images/.")
@click.option("--output", type=Path, default="build/cameras", help="Results here are added to.")
@click.option("--part", "parts", type=click.Choice(_PARTS), multiple=True, default=_PARTS[:3])
@click.option("--cameras", "counts", type=click.IntRange(1), multiple=True, default=[50, 100, 130])
@click.option("--stream-processes", type=int, help="By default the server's choice.")
@click.option("--seconds", default=10, help="For each number of cameras.")
@click.option("--file-frames", default=9000)
@click.option("--memory-seconds", default=600, help="With the first number of cameras.")
@click.option("--height", type=click.Choice([360, 720, 1080, 2160]), default=1080)
@click.option("--mediamtx", default="build/tools/bin/mediamtx", help="`make tools` installs it.")
@click.option("--ultralytics-python", default=sys.executable)
@click.option("--ultralytics-weights", type=_PATH, help="A .pt file, for --part ultralytics.")
@click.argument("loading", nargs=-1)
def main(coco, output, parts, counts, seconds, height, mediamtx, loading, **others) -> None:
    """Tracks on RTSP cameras at 30 frames a second, and on a file.

    LOADING are options for both `fusedet serve` and `fusedet detect`, such as --model.
    """
    if set(parts) != {"file"} and not (mediamtx := shutil.which(mediamtx)):
        raise click.UsageError("MediaMTX is missing. Run `make tools`, or give --mediamtx.")
    if "file" in parts and not (
        "PyNvVideoCodec" in sys.modules or importlib.util.find_spec("PyNvVideoCodec")
    ):
        raise click.UsageError('--part file needs NVDEC. Run pip install "fusedet[nvdec]".')
    if "ultralytics" in parts and not others["ultralytics_weights"]:
        raise click.UsageError("--part ultralytics needs --ultralytics-weights.")
    output.mkdir(parents=True, exist_ok=True)
    mediamtx, saved = str(Path(mediamtx).absolute()), output / f"results-{height}.json"
    clip = write_clip(coco / "images", height, output / f"clip-{height}.mp4")
    results = json.loads(saved.read_text()) if saved.exists() else {}
    processes = others["stream_processes"]
    serving = [*loading, *(["--stream-processes", processes] if processes else [])]

    def record(part: str, result: dict) -> None:
        results.setdefault(part, []).append(result)
        saved.write_text(json.dumps(results, indent=1))
        click.echo(f"{part}: {json.dumps(result)}")

    for count in counts if "cameras" in parts else ():
        with (
            rtsp.cameras(mediamtx, clip, count) as sources,
            watching.serving(sources, output, *serving) as server,
        ):
            record("cameras", watching.measure_events(server, seconds) | {"processes": processes})
    if "memory" in parts:
        with (
            rtsp.cameras(mediamtx, clip, counts[0], come_and_go=True) as sources,
            watching.serving(sources, output, *serving, "--log-level", "error") as server,
        ):
            record("memory", watching.measure_memory(server, others["memory_seconds"]))
    for count in counts if "ultralytics" in parts else ():
        baseline = others["ultralytics_python"], others["ultralytics_weights"]
        with rtsp.cameras(mediamtx, clip, count) as sources:
            record("ultralytics", measure_ultralytics(*baseline, sources, output, seconds))
    if "file" in parts:  # Last, since this process then keeps some of the GPU's memory.
        video = write_looped(clip, frames := others["file_frames"], output / "long.mp4")
        timed = {"tracked": time_detect(video, frames, *loading, "--track")}
        timed["untracked"] = time_detect(video, frames, *loading)
        record("file", timed | {"nvdec_alone": time_nvdec(clip)})
    click.echo("\n".join(_summary(results)))


def _summary(results: dict) -> list[str]:
    """Only the numbers of cameras that were tried can count."""
    lines = []
    for part, name in ("cameras", "fusedet"), ("ultralytics", "Ultralytics"):
        for run in results.get(part, ()):
            verdict = "holds" if run["dropped"] < _MAX_DROPPED else "does not hold"
            line = f"{name} {verdict} {run['cameras']} cameras: {run['dropped']:.2%} dropped"
            if "p99_ms" in run:
                line += f", p99 {run['p99_ms']:.0f} ms, {run['decoders'].get('nvdec', 0)} on NVDEC"
            lines.append(line)
    for run in results.get("file", ()):
        for name in "tracked", "untracked":
            rate, alone = run[name]["rate"], run["nvdec_alone"]
            line = (
                f"detect, {name}: {rate:,.0f} a second, {rate / alone:.0%} of NVDEC's {alone:,.0f}"
            )
            lines.append(" ".join([line, *run[name]["fell_back"]]))
    for run in results.get("memory", ()):
        growth = [f"{key} {value:+.0f}" for key, value in run.items() if key.endswith("_growth")]
        churn = f"{run['reconnections']} reconnections in {run['seconds']} s"
        lines.append(f"Memory over {churn}: {', '.join(growth)}")
    return lines


main()
