"""The page at /. Its files hold no data, so they need no token."""

from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

_OWN = Path(__file__).parents[1] / "dashboard"
PAGE_FILES = {f"/static/{path.name}": path for path in _OWN.iterdir()} | {"/": _OWN / "index.html"}
PAGE_FILES["/static/plotly.js"] = Path(getattr(find_spec("plotly"), "origin", "")).parent / "package_data/plotly.min.js"
_HEADERS = {
    # Plotly writes styles into the page, and draws a heat map as a data: image.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-cache",
}


def page_routes() -> APIRouter:
    router, static = APIRouter(include_in_schema=False), StaticFiles()

    def serve(request: Request) -> Response:
        path = PAGE_FILES[request.scope["path"]]
        response = static.file_response(path, path.stat(), request.scope)
        response.headers.update(_HEADERS)
        return response

    for url in PAGE_FILES:
        router.add_route(url, serve)
    return router
