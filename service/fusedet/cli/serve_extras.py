"""The options of `serve` for gRPC, tracing and browsers."""

import importlib.util
import re

import click

from fusedet.cli import options
from fusedet.cli.options import setting

_ORIGIN = re.compile(r"\*|([a-z][a-z0-9+.-]*)://([^/?#@*\s]+?)(?::(\d+))?/?")
_DEFAULT_PORTS = ("http", "80"), ("https", "443")


def _require(extra: str, *modules: str) -> None:
    try:
        is_installed = all(map(importlib.util.find_spec, modules))
    except ImportError:
        is_installed = False
    if not is_installed:
        raise click.BadParameter(f'it needs more packages. Run pip install "fusedet[{extra}]".')


def _grpc_port(_context: click.Context, _option: click.Parameter, port: int | None) -> int | None:
    if port is not None:
        _require("grpc", "grpc", "grpc_health", "tritonclient")
    return port


def _endpoint(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    if url:
        if not re.match(r"https?://[^/\s]", url):
            raise click.BadParameter("give an OTLP/HTTP address, such as http://collector:4318.")
        _require("tracing", "opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")
    return url


def _origins(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> tuple[str, ...]:
    """As browsers write them: in lower case, with no slash and no default port."""
    origins = []
    for each in filter(None, map(str.strip, given)):
        if not (found := _ORIGIN.fullmatch(each.lower())):
            raise click.BadParameter("give * or a site with no path, such as https://example.com.")
        scheme, host, port = found.groups()
        ending = f":{port}" if port and (scheme, port) not in _DEFAULT_PORTS else ""
        origins.append(f"{scheme}://{host}{ending}" if scheme else "*")
    return tuple(origins)


OPTIONS = [
    setting("--grpc-port", type=options.Port(), callback=_grpc_port, help="Also answer gRPC."),
    setting(
        "--trace-endpoint",
        metavar="URL",
        callback=_endpoint,
        help="Send OpenTelemetry traces to this OTLP/HTTP collector.",
    ),
    setting(
        "--cors-origin",
        "cors_origins",
        type=options.CommaList(),
        multiple=True,
        callback=_origins,
        help="A site whose pages may call the server, or *. Repeatable.",
    ),
]
