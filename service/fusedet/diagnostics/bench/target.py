"""The server that is measured: one that is running, or one that is started for the purpose."""

import secrets
import socket
import ssl
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import httpx
from prometheus_client.parser import text_string_to_metric_families

from fusedet.core.errors import FusedetError, quoted
from fusedet.core.processes import describe_exit, start_child
from fusedet.diagnostics.bench.load import Address
from fusedet.sdk.client import Client
from fusedet.tasks.registry import TASKS


class Target(Client):
    def _connect(self) -> httpx.Client:
        """Bypasses any proxy, as the load generator does."""
        return httpx.Client(**self._settings, trust_env=False, verify=ssl.create_default_context())

    def is_ready(self) -> bool:
        try:
            return self._http.get("/readyz").is_success
        except httpx.HTTPError:
            return False

    def describe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns /v1/models and the chosen model's entry. By default, detectors come first."""
        served = self._served()
        image_tasks = {name for name, task in TASKS.items() if task.takes_images}
        usable = [each for each in served["models"] if each["task"] in image_tasks]
        for model in sorted(
            usable,
            key=lambda e: (
                not TASKS[e["task"]].finds_boxes,
                e["name"] != served.get("defaultModel"),
            ),
        ):
            if self._model in (None, model["name"]):
                return served, model
        named = f" named {quoted(self._model)}" if self._model else ""
        others = ", ".join(each["name"] for each in usable) or "an ONNX file of either kind"
        raise FusedetError(f"There is no detector or classifier{named}. Give --model {others}.")

    def endpoint(self, model: dict[str, Any]) -> Address:
        path = f"/v1/models/{quote(model['name'], safe='')}/{TASKS[model['task']].route()}"
        request = self._http.build_request("POST", path)
        url, tls = request.url, request.url.scheme == "https"
        wanted = (each for each in request.headers.raw if each[0] in (b"Host", b"Authorization"))
        lines = [b"POST %s HTTP/1.1" % url.raw_path, *map(b": ".join, wanted), b""]
        return Address(url.host, url.port or (443 if tls else 80), tls, b"\r\n".join(lines))

    def metrics(self) -> Counter[str]:
        """The GPU memory in use, and each decoder's image count. Empty if /metrics fails."""
        found: Counter[str] = Counter()
        with suppress(httpx.HTTPError, ValueError):
            text = self._http.get("/metrics").raise_for_status().text
            for family in text_string_to_metric_families(text):
                for sample in family.samples:
                    if sample.name == "fusedet_gpu_memory_used_bytes":
                        found["gpu_memory"] += int(sample.value)
                    elif sample.name == "fusedet_images_total":
                        found[sample.labels["decoder"]] += int(sample.value)
        return found


@contextmanager
def own_server(arguments: Sequence[str]) -> Iterator[Target]:
    """Runs `fusedet serve` on loopback, with an API key that only this process knows."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, key = probe.getsockname()[1], secrets.token_hex(16)
    command = ["serve", "--host", "127.0.0.1", "--port", str(port), "--api-key", key]
    server = start_child("fusedet.cli.main:main", [*command, "--log-format", "text", *arguments])
    try:
        with Target(f"http://127.0.0.1:{port}", api_key=key) as target:
            while not target.is_ready():
                if (status := server.poll()) is not None:
                    raise FusedetError(f"The server {describe_exit(status)}. Its log is above.")
                time.sleep(0.1)
            yield target
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(10)
        server.kill()
