"""The benchmark's tables and plot."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

_ENGINES = {
    "stock": "Stock: no surgery, no NMS",
    "tuned": "`tuned`",
    "low-conf": "`tuned`, at `conf` 0.001",
    "untimed-low-conf": "`tuned` without TiledConv, at `conf` 0.001",
    "untimed": "`tuned` without TiledConv",
    "no-head": "The same with TensorRT's NMS for DetectHead",
    "no-stem": "The same without PixelStem",
    "no-attention": "The same without PixelAttention",
    "stock-0": "Level 0: stock",
    "native-0": "Level 0: `native` (stock and NMS)",
    "standard-0": "Level 0: `standard` (SigmoidMul alone, and NMS)",
    "no-convolutions-0": "Level 0: `tuned` without FusedConv",
    "tuned-0": "Level 0: `tuned` without TiledConv",
}


def write(results: dict, folder: Path) -> str:
    text = "\n\n".join(_sections(results)) + "\n"
    (folder / "report.md").write_text(text)
    _plot(results).savefig(folder / "throughput-latency.png", dpi=110)
    return text


def engine_table(engines: dict) -> str:
    head = "Engine", "Images a second", "Over stock", "Batch x streams", "One image, ms"
    return _table(*head, rows=_engine_rows(engines))


def _table(*head: str, rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows]
    )


def _peak(curve: list[dict]) -> float:
    return max(point["rate"] for point in curve)


def _sections(results: dict) -> Iterator[str]:
    curves, service = results["curves"], results["service"]
    if "engines" in results:
        yield "{gpu}, TensorRT {tensorrt}, builder level {level}, {cores} cores.".format(**results)
        yield _table("Measure", "Target", "Measured", rows=_targets(results))
        yield engine_table(results["engines"])
    yield _table(
        *("Server", "Peak requests a second", "Median with one client, ms"),
        rows=(
            (name, f"{_peak(curve):,.1f}", f"{curve[0]['p50_ms']:.2f}")
            for name, curve in curves.items()
        ),
    )
    if rate := results.get("grpc"):
        share = rate / _peak(curves["fusedet"])
        yield f"gRPC: {rate:,.1f} requests a second, {share:.0%} of HTTP's peak (target: 50%)."
    if stages := service.get("stages_ms"):
        yield _table("A lone request", "ms", rows=((k, f"{v:.2f}") for k, v in stages.items()))
    if sets := results["sets"]:
        rows = (
            (each, *(f"{loads[each]['rate']:,.0f}" for loads in sets.values()))
            for each in sets["fusedet"]
        )
        yield _table("Requests a second", *sets, rows=rows)
    if "command" in results:
        yield from _command_sections(results)
    overload = service["overload"]
    share = overload["rate"] / _peak(curves["fusedet"])
    yield (
        f"Overload: {overload['replies'] / overload['seconds']:,.0f} requests a second offered, "
        f"{overload['rate']:,.1f} served ({share:.0%} of peak), "
        f"{overload['lost']} lost; deepest queue {overload['depth']:.0f}; "
        f"slowest of {overload['probes']} probes {overload['probe_ms']:.0f} ms."
    )
    loads = [
        *curves["fusedet"],
        *sets.get("fusedet", {}).values(),
        *service.get("soak", []),
        overload,
    ]
    checked, wrong = (sum(load[key] for load in loads) for key in ("checked", "wrong"))
    yield f"Of {checked:,} sampled replies of fusedet's, {wrong} were wrong."


def _command_sections(results: dict) -> Iterator[str]:
    service = results["service"]
    best = _peak([*results["curves"]["fusedet"], *service["soak"]])
    yield (
        f"At its best, the service answers {best:,.0f} requests a second with JSON, "
        f"and {service['annotating']:,.0f} with annotated JPEGs."
    )
    rows = (
        (
            f"{kind}, {how}",
            f"{run['rate']:,.0f}",
            f"{run['rate'] / best:.2f}",
            f"{run['rate'] / service['annotating']:.2f}" if kind == "annotated" else "",
            f"{run['seconds']:.1f}",
            run["wrote"],
        )
        for how, runs in results["command"].items()
        for kind, run in runs.items()
    )
    head = "`fusedet detect`", "Images a second", "Over JSON", "Over JPEGs"
    yield _table(*head, "Seconds, with start-up", "Wrote", rows=rows)


def _engine_rows(engines: dict) -> Iterator[tuple[str, ...]]:
    for step, name in _ENGINES.items():
        if timing := engines.get(step):
            ratio = timing["rate"] / engines["stock-0" if step.endswith("-0") else "stock"]["rate"]
            row = "{name}|{rate:,.0f}|{ratio:.2f}|{batch} x {streams}|{alone_ms:.2f}"
            yield tuple(row.format(name=name, ratio=ratio, **timing).split("|"))


def _targets(results: dict) -> Iterator[tuple[str, str, str]]:
    engines, service = results["engines"], results["service"]
    ours, plain, stock = (
        results["curves"]["fusedet"],
        results["curves"]["plain server"],
        engines["stock"]["rate"],
    )
    half, first, last = service["half_load"], service["memory"][0], service["memory"][-1]
    yield "Our engine over the stock engine", "2.5", f"{engines['tuned']['rate'] / stock:.2f}"
    yield "HTTP over the stock engine alone", "2.0", f"{_peak(ours) / stock:.2f}"
    at_96 = next(point["rate"] for point in ours if point["connections"] == 96)
    yield "At 96 connections, over the peak", "0.9", f"{at_96 / _peak(ours):.2f}"
    large = results["sets"]["fusedet"]["1080p"]["rate"]
    yield "1080p over the stock engine alone", "0.8", f"{large / stock:.2f}"
    if alone := results["decoder"]["1080p"]:
        yield f"1080p over the decoder alone ({alone:,.0f})", "0.9", f"{large / alone:.2f}"
    kernels = _peak(results["curves"]["fusedet, decoding with CUDA"])
    yield "Decoding with CUDA, over the stock engine alone", "1.0", f"{kernels / stock:.2f}"
    yield "HTTP over the plain server", "10", f"{_peak(ours) / _peak(plain):.1f}"
    yield (
        "One client's median over the plain server's",
        "0.33",
        f"{ours[0]['p50_ms'] / plain[0]['p50_ms']:.2f}",
    )
    yield (
        f"p99 at {half['rate']:,.0f} requests a second",
        "15 ms",
        f"{half['p99_ms']:.1f} ms, {half['late']} sent late",
    )
    for key, place in (("gpu_mb", "GPU"), ("host_mb", "Host")):
        yield (
            f"{place} memory over {last['requests']:,} requests",
            "4,000 MB, flat",
            f"{first[key]:,.0f} to {last[key]:,.0f} MB",
        )
    yield (
        "Memory after 12-megapixel photos",
        "4,000 MB each",
        "{1:,.0f} MB on the GPU, {0:,.0f} MB on the host".format(*service["large_photos_mb"]),
    )
    yield "mAP50-95 over HTTP", "0.4026 ± 0.005", f"{service['map']:.4f}"


def _plot(results: dict) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, curve in results["curves"].items():
        axes.loglog([p["rate"] for p in curve], [p["p50_ms"] for p in curve], "o-", label=name)
    if "engines" in results:
        axes.axvline(
            results["engines"]["stock"]["rate"], color="grey", ls=":", label="stock engine alone"
        )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axes.set(
        xlabel="Requests a second",
        ylabel="Median latency, ms",
        title="JPEG to JSON, as clients are added",
    )
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
