"""python -m benchmarks --help"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks import report, servers
from benchmarks.command import measure_command
from benchmarks.grpc_load import measure_grpc
from benchmarks.image_sets import SETS, write_set
from benchmarks.scenarios import Target, measure_overload, measure_service
from benchmarks.steps import STEPS
from fusedet.core.cores import usable_cores
from fusedet.core.processes import call_in_child
from fusedet.offline.formats import FORMATS
from fusedet.repository.models import open_model
from fusedet.spec.options import BuildOptions

_PATH = click.Path(exists=True, path_type=Path)


@click.command()
@click.option("--model", type=_PATH, required=True, help="A YOLO as a plain ONNX export.")
@click.option(
    "--coco", type=_PATH, required=True, help="A folder with images/ and annotations.json."
)
@click.option(
    "--output",
    type=Path,
    default="build/benchmark",
    show_default=True,
    help="Plans here are reused.",
)
@click.option("--cpu", is_flag=True, help="Time the CPU backend instead of the GPU's.")
@click.option(
    "--level", default=1, show_default=True, help="TensorRT's builder level, for every engine."
)
@click.option("--plugin-library", "libraries", type=_PATH, multiple=True)
@click.option("--steps/--no-steps", default=True, help="Time an engine for each optimisation.")
@click.option("--engines-only", is_flag=True, help="Time no server.")
@click.option("--seconds", default=4, show_default=True, help="For each load.")
@click.option(
    "--soak", default=1_000_000, show_default=True, help="Requests over which memory is watched."
)
@click.option(
    "--ultralytics", type=_PATH, help="Also time Ultralytics on this .pt, or .onnx with --cpu."
)
@click.option(
    "--ultralytics-python",
    default=sys.executable,
    help="A Python that has Ultralytics and FastAPI.",
)
def main(**options) -> None:
    """Times fusedet beside its baselines in one run, and writes a table and a plot."""
    run = Run(**options)
    if run.engines_only:
        run.time_engines()
        return click.echo(report.engine_table(run.results["engines"]))
    run.on_cpu() if run.cpu else run.on_gpu()
    run.save()
    click.echo(report.write(run.results, run.output))


class Run:
    def __init__(self, **options) -> None:
        vars(self).update(options)
        self.sets = {name: write_set(name, self.coco / "images", self.output) for name in SETS}
        self.results = {"cores": usable_cores(), "level": self.level, "curves": {}, "sets": {}}

    def save(self) -> None:
        """After each part, so that a run that fails keeps its figures."""
        (self.output / "results.json").write_text(json.dumps(self.results, indent=1))

    def on_gpu(self) -> None:
        self.time_engines()
        self.results["decoder"] = {
            name: call_in_child("times nvJPEG", "benchmarks.decoder:time_decoder", self.sets[name])
            for name in ("coco", "1080p")
        }
        self.save()
        processes = max(self.results["cores"] - 2, 1)
        with servers.baseline("plain", self.output / "stock.plan", processes) as server:
            self._time_curve("plain server", server, 1, 32, 96)
            self._time_sets("plain server", server, 64)
        libraries = [word for path in self.libraries for word in ("--plugin-library", path)]
        loading = ["--model", self.model, "--backend", "tensorrt", "--recipe", "tuned", *libraries]
        ours = [*loading, "--optimization-level", self.level, "--no-build"]
        with servers.fusedet(*ours) as server:
            service = measure_service(self._target(server), self.coco, self.soak)
            self.results["curves"]["fusedet"], self.results["service"] = (
                service.pop("curve"),
                service,
            )
            self.save()
            service["annotating"] = self._target(server).annotating_rate(128)
            self.results["command"] = {"through --url": self._time_command("--url", server.base)}
            self._time_sets("fusedet", server, 128)
            service["large_photos_mb"] = server.host_megabytes(), servers.gpu_megabytes()
        self.results["command"]["in its own process"] = self._time_command(*loading)
        self.save()
        with servers.fusedet(*ours, "--decoder", "cpu") as server:
            self._time_curve("fusedet, decoding on the CPU", server, 1, 32, 128)
        self._time_ultralytics(processes, 1, 32, 96)
        self._time_grpc(ours, 256)
        with servers.fusedet(*ours, "--decoder", "cuda") as server:
            self._time_curve("fusedet, decoding with CUDA", server, 1, 32, 256)

    def on_cpu(self) -> None:
        with servers.fusedet("--model", self.model, "--backend", "cpu") as server:
            self._time_curve("fusedet", server, 1, 8)
            peak = max(point["rate"] for point in self.results["curves"]["fusedet"])
            self.results["service"] = {
                "overload": measure_overload(self._target(server), 256, rate=10 * peak)
            }
        self._time_grpc(["--model", self.model, "--backend", "cpu"], 8)
        self._time_ultralytics(1, 1, 8)

    def time_engines(self) -> None:
        """In other processes, so that this one holds no GPU memory."""
        steps, model = list(STEPS) if self.steps else ["stock"], open_model(str(self.model))
        options = BuildOptions(recipe="tuned", optimization_level=self.level)

        def build(step: str) -> None:
            arguments = step, self.model, self.level, self.libraries, self.output
            call_in_child(f"builds {step}", "benchmarks.steps:build_step", *arguments)

        if not self.libraries:
            subprocess.run([sys.executable, "-m", "fusedet", "plugins", "build"], check=True)
        with ThreadPoolExecutor() as threads:
            list(threads.map(build, steps))
        tuned = call_in_child(
            "builds", "fusedet.builder.engines:build_engine", model, options, self.libraries
        )
        arguments = steps, tuned.folder, self.libraries, self.output, self.sets["coco"]
        self.results |= call_in_child("times engines", "benchmarks.steps:time_steps", *arguments)

    def _target(self, server: servers.Running, pictures: str = "coco") -> Target:
        return Target(server, self.sets[pictures], self.seconds)

    def _time_command(self, *arguments: object) -> dict:
        pictures = self.sets["coco"]
        kinds = [each for each in FORMATS if each != "mot"]  # Tracking is for videos.
        return {kind: measure_command(pictures, self.output, kind, *arguments) for kind in kinds}

    def _time_grpc(self, arguments: list, calls: int) -> None:
        port = servers.free_port()
        with servers.fusedet(*arguments, "--grpc-port", port) as server:
            load = self.sets["coco"], calls, self.seconds
            self.results["grpc"] = measure_grpc(server, port, self.model.stem, *load)
        self.save()

    def _time_curve(self, name: str, server: servers.Running, *connections: int) -> None:
        click.echo(name)
        self.results["curves"][name] = self._target(server).curve(*connections)
        self.save()

    def _time_sets(self, name: str, server: servers.Running, connections: int) -> None:
        others = [each for each in SETS if each != "coco"]
        self.results["sets"][name] = {
            each: self._target(server, each).load(connections) for each in others
        }
        self.save()

    def _time_ultralytics(self, processes: int, *connections: int) -> None:
        if self.ultralytics:
            with servers.baseline(
                "ultralytics", self.ultralytics, processes, self.ultralytics_python
            ) as server:
                self._time_curve("Ultralytics", server, *connections)


main()
