"""A session's files, over HTTP."""

from urllib.parse import quote

from fastapi import APIRouter, Response

from kernel_app.errors import ConfigError
from kernel_app.files import IMAGES, PDF
from kernel_app.serve.refusals import Refusal
from kernel_app.serve.service import CurrentService
from kernel_app.serve.session_views import FileView, file_views
from kernel_app.serve.sessions import Found

router = APIRouter(tags=["Sessions"])

_HARMLESS = (*IMAGES, PDF, "text/csv", "text/plain")
"""Any other type is not stated, so that a browser cannot be made to run a file as this site's page or script."""


@router.get("/sessions/{id}/files")
async def list_files(info: Found, service: CurrentService) -> list[FileView]:
    """What has been attached or returned, the latest last."""
    return file_views((await service.read(info)).events)


@router.get("/sessions/{id}/files/{file}", response_class=Response)
async def download_file(info: Found, service: CurrentService, file: str) -> Response:
    """The bytes of the file with that `id`, or of the latest with that name. It is always a download."""
    try:
        found = await (await service.read(info)).file(file)
    except ConfigError:
        raise Refusal(404, "file_not_found", "The session has no such file.", "file") from None
    headers = {
        "content-type": found.media_type if found.media_type in _HARMLESS else "application/octet-stream",
        "content-disposition": f"attachment; filename*=UTF-8''{quote(found.name, safe='')}",
        "content-security-policy": "sandbox",
    }
    return Response(found.data, headers=headers)
