"""The page at /."""

from pathlib import Path

from fastapi import FastAPI, Request, Response

PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page/style.css": ("style.css", "text/css"),
    **{
        f"/page/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("main", "api", "view", "camera")
    },
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def add_page_routes(app: FastAPI) -> None:
    folder = Path(__file__).with_name("page")
    files = {
        path: ((folder / name).read_bytes(), kind) for path, (name, kind) in PAGE_FILES.items()
    }

    async def page_file(request: Request) -> Response:
        content, kind = files[request.scope["path"]]
        return Response(content, 200, _HEADERS, kind)

    for path in files:
        app.add_api_route(path, page_file, include_in_schema=False)
