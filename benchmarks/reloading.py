"""python -m benchmarks.reloading --help"""

import json
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

import click
import httpx

from benchmarks import servers
from benchmarks.image_sets import write_set
from benchmarks.load import Wrk, answers_at_rest, is_same_image
from benchmarks.scenarios import Target
from fusedet.repository.files import sha256_of

_PATH = click.Path(exists=True, path_type=Path)
_KEY, _BROKEN, _SHARE_OF_PEAK = "admin", "broken.onnx", 0.8


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--models", nargs=3, type=_PATH, required=True, help="The third is built under load.")
@click.option("--coco", type=_PATH, required=True, help="A folder with images/.")
@click.option("--output", type=Path, default="build/reloading", show_default=True)
@click.option("--swaps", default=50, show_default=True, help="Every third is to a broken file.")
@click.option("--connections", default=256, show_default=True)
@click.option("--seconds", default=4, show_default=True, help="For each measurement of the peak.")
@click.argument("serving", nargs=-1)
def main(models, coco, output, swaps, connections, seconds, serving) -> None:
    """Swaps models at 80% of the peak rate. SERVING are further options for `fusedet serve`."""
    pictures, folder = write_set("coco", coco / "images", output), output / "swapped"
    folder.mkdir(exist_ok=True)
    names = [shutil.copyfile(path, folder / f"{at}.onnx").name for at, path in enumerate(models)]
    (folder / _BROKEN).write_bytes(models[0].read_bytes()[:100_000])
    (folder / "model.toml").write_text(f'source = "{names[0]}"')
    with servers.fusedet("--model", folder, "--admin-key", _KEY, *serving) as server:
        site, expected = _Site(server, folder), {}
        for name in names[1], names[0]:
            source = site.swap(name)
            expected[source] = answers_at_rest(server.url, pictures)
        before = _peak_and_memory(Target(server, pictures, seconds), connections)
        load = Wrk(
            server.url, pictures, 2 * connections, 86400, _SHARE_OF_PEAK * before["rate"], 50
        )
        try:
            taken, turn = [], 0
            for swap in range(swaps):
                turn += (is_whole := swap % 3 != 1)
                start = time.monotonic()
                site.swap(names[turn % 2] if is_whole else _BROKEN)
                taken += [seconds_taken := time.monotonic() - start] * is_whole
                click.echo(f"  swap {swap + 1} of {swaps}: {seconds_taken:.1f} s")
            start = time.monotonic()
            built, build_seconds = site.swap(names[2]), time.monotonic() - start
            time.sleep(1)
        finally:
            load.stop()
        expected[built], answered = answers_at_rest(server.url, pictures), Counter()

        def is_right(index: int, reply: dict) -> bool:
            answered[source := reply["metadata"]["sourceSha256"]] += 1
            return is_same_image(reply["images"][0], expected[source][index])

        result = load.result(is_right)
        site.swap(names[0])
        after = _peak_and_memory(Target(server, pictures, seconds), connections)
    results = {"before": before, "after": after, "load": {"rate": result.rate, **vars(result)}}
    results |= {"checked_by_source": answered, "build_seconds": build_seconds}
    click.echo(json.dumps(results | {"swap_seconds": sum(taken) / len(taken)}, indent=1))
    sys.exit(bool(result.refused or result.lost or result.wrong))


class _Site:
    def __init__(self, server: servers.Running, folder: Path) -> None:
        self._folder, self._serving = folder, ""
        headers = {"Authorization": f"Bearer {_KEY}"}
        self._client = httpx.Client(
            base_url=server.base, headers=headers, timeout=None, trust_env=False
        )

    def swap(self, name: str) -> str:
        """Returns the hash of the file that is then served, after checking which that is."""
        (self._folder / "model.toml").write_text(f'source = "{name}"')
        reply = self._client.post(f"/v2/repository/models/{self._folder.name}/load")
        if reply.is_success == (name == _BROKEN):
            raise RuntimeError(f"loading {name} gave {reply.status_code}: {reply.text}")
        if reply.is_success:
            self._serving = sha256_of(self._folder / name)
        if self._serving not in self._client.get("/v1/models").text:
            raise RuntimeError(f"the wrong file is served after loading {name}")
        return self._serving


def _peak_and_memory(target: Target, connections: int) -> dict:
    rates = sorted(each["rate"] for each in target.curve(*[connections] * 3))
    gpu_mb = servers.gpu_megabytes() if shutil.which("nvidia-smi") else None
    return {"rate": rates[1], "gpu_mb": gpu_mb, "host_mb": target.server.host_megabytes()}


main()
