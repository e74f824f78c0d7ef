"""Every error response, in the shape that OpenAI's clients read."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from kernel_app import errors
from kernel_app.serve.outcomes import SEE_LOG, public_failure, public_mistake
from kernel_app.values import well_formed

logger = logging.getLogger("kernel_app")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
NO_RETRY = {"X-Should-Retry": "false"}
"""OpenAI's clients repeat a failed request by themselves, which would repeat the tool calls that it had made."""


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: Problem


class Refusal(HTTPException):
    """An error whose message is written for the caller."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, well_formed(message)[:1000], headers or _HEADERS.get(status))
        self.code, self.param = code, param and well_formed(param)[:200]

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status_code, "invalid_request_error" if self.status_code < 500 else "server_error")
        return ErrorBody(error=Problem(message=self.detail, type=kind, param=self.param, code=self.code)).model_dump()

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status_code, self.headers)


def busy() -> Refusal:
    return Refusal(409, "session_busy", "The session is running. Wait for it to end, or cancel it.")


def no_session(id: str) -> Refusal:
    return Refusal(404, "session_not_found", f'There is no session "{id[:200]}".')


def stopping() -> Refusal:
    return Refusal(503, "shutting_down", "The server is shutting down.", headers=NO_RETRY)


def refusal_for(error: BaseException) -> Refusal:
    """What to tell the caller. An error that is not the caller's is logged."""
    match error:
        case Refusal():
            return error
        case HTTPException():
            code = "not_found" if error.status_code == 404 else "bad_request"
            return Refusal(error.status_code, code, str(error.detail), headers=error.headers)
        case RequestValidationError():
            return _invalid(error.errors()[0])
        case errors.SessionBusyError():
            return busy()
        case errors.ResumeError(result=None):
            return Refusal(409, "not_resumable", str(error))
        case errors.ConfigError(code="invalid_arguments"):
            return Refusal(400, error.code, public_mistake(error), "arguments")
        case errors.ConfigError(code="invalid_state"):
            return Refusal(400, "invalid_value", public_mistake(error), "state")
        case errors.ConfigError(code="file_too_large" | "unsupported_file", result=None):
            return Refusal(413 if error.code == "file_too_large" else 400, error.code, public_mistake(error), "files")
        case errors.ConfigError(result=None):
            return Refusal(400, "invalid_value", public_mistake(error))
    log_failure(error)
    if isinstance(error, errors.StoreError):
        return Refusal(503, "store_unavailable", f"The session store failed. {SEE_LOG}", headers=NO_RETRY)
    if isinstance(error, errors.ModelError):
        return Refusal(502, "model_failed", public_failure(error), headers=NO_RETRY)
    if isinstance(error, errors.KernelAppError):
        return Refusal(500, "run_failed", public_failure(error), headers=NO_RETRY)
    return Refusal(500, "internal_error", f"The request failed. {SEE_LOG}", headers=NO_RETRY)


def log_failure(error: BaseException) -> None:
    logger.error("a request failed: %s", error, exc_info=error)


def _invalid(fault: Mapping[str, Any]) -> Refusal:
    if fault["type"] == "json_invalid" or len(fault["loc"]) == 1:
        return Refusal(400, "invalid_json", "The body must be a JSON object, sent as application/json.")
    param = "".join(f"[{it}]" if isinstance(it, int) else f".{it}" for it in fault["loc"][1:]).lstrip(".")
    return Refusal(400, "invalid_value", f"{param}: {fault['msg'].removeprefix('Value error, ')}", param)


def answer_errors(app: FastAPI) -> None:
    """Other exceptions are caught by the guard."""

    async def answer(request: Request, error: Exception) -> JSONResponse:
        return refusal_for(error).response()

    for kind in (HTTPException, RequestValidationError, errors.KernelAppError):
        app.add_exception_handler(kind, answer)
