"""Checks a stream's source, and puts its secrets into it. No message quotes an address."""

import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from fusedet.core.errors import FusedetError, quoted
from fusedet.repository.files import read_text

# What FFmpeg may open for each scheme. None includes `file`, which a playlist could name.
PROTOCOLS = {
    **dict.fromkeys(("rtsp", "rtsps"), "tcp,tls"),
    **dict.fromkeys(("http", "https"), "http,https,httpproxy,tcp,tls,crypto"),
    **dict.fromkeys(("rtmp", "rtmps"), "rtmp,rtmps,tcp,tls"),
}
_PLACEHOLDER = re.compile(r"\$\{(?:file:([^}]+)|([A-Za-z_]\w*))\}")
_SCHEMES = ", ".join(f"{each}://" for each in PROTOCOLS)


def scheme_of(source: str) -> str | None:
    """None for the path of a file."""
    found = re.match(r"([A-Za-z][\w+.-]*)://", source)
    return found[1].lower() if found else None


def resolve_source(written: str, folder: Path) -> str:
    """Returns an address, or an absolute path. Relative paths start at `folder`."""
    source = _fill_in(written.strip(), folder)
    if (scheme := scheme_of(source)) is None:
        if not os.path.isfile(folder / source):
            raise FusedetError(
                f"Its source is no file. Give a path from {folder.resolve()}, or an address "
                f"that starts with one of {_SCHEMES}."
            )
        return os.path.abspath(folder / source)
    if scheme not in PROTOCOLS:
        raise FusedetError(f"Its source must be a file, or start with one of {_SCHEMES}.")
    if not _has_host(source):
        raise FusedetError(
            "Its source has no valid host and port. If the password has /, ?, # or brackets, "
            "percent-encode it, or give it as ${VARIABLE}."
        )
    return scheme + source[len(scheme) :]


def _fill_in(written: str, folder: Path) -> str:
    # The same length, but without the slashes and other signs of the placeholders' own paths.
    outline = _PLACEHOLDER.sub(lambda found: "x" * len(found[0]), written)
    if "${" in outline:
        raise FusedetError("Write a placeholder as ${VARIABLE} or ${file:PATH}.")
    credentials = re.match(r"\w+://[^/?#]*@", outline)

    def value(found: re.Match[str]) -> str:
        secret, at = _secret(found, folder), found.start()
        is_field = (credentials and at < credentials.end()) or "?" in outline[:at]
        return quote(secret, safe="", errors="surrogateescape") if is_field else secret

    return _PLACEHOLDER.sub(value, written)


def _secret(placeholder: re.Match[str], folder: Path) -> str:
    file, variable = placeholder.groups()
    secret = (read_text(folder / file) if file else os.environ.get(variable, "")).strip("\r\n")
    if not secret:
        what = f"file {quoted(file)} is empty" if file else f"variable {variable} is not set"
        raise FusedetError(f"The {what}. Give it a value.")
    return secret


def _has_host(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return address.isprintable() and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
