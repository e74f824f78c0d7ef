"""The files of the web page, and of Swagger UI, which shows the API's reference. They hold no data."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from kernel_app.serve.refusals import Refusal

router = APIRouter(include_in_schema=False)

_VIEWER = Path(str(files("fastapi_offline"))) / "static"
# Stated here because Windows takes them from its registry, where a script is often plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {
    path.name: path
    for path in (*(Path(__file__).parent / "page").iterdir(), *_VIEWER.glob("swagger-ui*"))
    if path.suffix in _TYPES
}


@router.get("/page/{name}")
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise Refusal(404, "not_found", "Not Found")
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix])


@router.get("/")
async def index() -> Response:
    return await page_file("index.html")


@router.get("/docs")
async def reference() -> Response:
    return await page_file("reference.html")
