"""Fetches a file over HTTP or from the Hugging Face hub, and shows the progress."""

import logging
import ssl
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fusedet.core.errors import DownloadError
from fusedet.core.logs import current_style

_log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 8  # without data; short, since a firewall may drop packets silently
_SECONDS_BETWEEN_LINES = 2


def fetch_url(url: str, size: int, fix: str) -> bytes:
    """Downloads a file, stopping soon after `size` bytes. The caller must check its hash."""
    import httpx

    data = bytearray()
    try:
        if url.startswith("file:"):  # A mirror may be a folder.
            return Path(unquote(urlsplit(url).path)).read_bytes()
        # The system's certificates, which include those of a company's proxy.
        settings: dict[str, Any] = {
            "timeout": _TIMEOUT_SECONDS,
            "verify": ssl.create_default_context(),
        }
        with httpx.stream("GET", url, follow_redirects=True, **settings) as reply:
            if not reply.is_success:
                raise ValueError(f"HTTP {reply.status_code} {reply.reason_phrase}")
            with _progress(url.rpartition("/")[2], size) as advance:
                for block in reply.iter_bytes():
                    data += block
                    advance(len(block))
                    if len(data) > size:
                        break
    except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
        raise DownloadError(f"Cannot download {url} ({error}). {fix}") from error
    return bytes(data)


def fetch_from_hub(repository: str, file: str, fix: str, size: int | None = None) -> bytes:
    """Downloads a file from Hugging Face. Progress is shown only if `size` is given."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    if logging.getLogger().handlers:  # The hub's handler would repeat each warning, not as JSON.
        logging.getLogger("huggingface_hub").handlers.clear()
    _log.info("Downloading %s of %s from Hugging Face.", file, repository)
    with _progress(file, size) as advance, tempfile.TemporaryDirectory() as folder:

        class Counter(tqdm):
            def __init__(self, **settings: Any) -> None:
                super().__init__(**settings | {"disable": True})

            def update(self, n: float | None = 1) -> None:
                advance(int(n or 0))

        try:
            path = hf_hub_download(repository, file, cache_dir=folder, tqdm_class=Counter)
            return Path(path).read_bytes()
        except Exception as error:  # The error types depend on the hub's HTTP client.
            raise DownloadError(
                f"Cannot download {file} of {repository} ({error}). {fix}"
            ) from error


@contextmanager
def _progress(name: str, size: int | None) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar on a terminal, and otherwise logs a line every few seconds."""
    if not size:
        yield lambda _: None
    elif sys.stderr.isatty() and not current_style().as_json:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

        columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task(name, total=size)
            yield lambda count: bar.advance(task, count)
    else:
        done, last_line = 0, time.monotonic()

        def advance(count: int) -> None:
            nonlocal done, last_line
            done += count
            if done == size or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                _log.info("Downloaded %.1f of %.1f MB of %s", done / 1e6, size / 1e6, name)

        yield advance
