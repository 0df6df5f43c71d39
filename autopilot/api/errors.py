"""Maps each exception type to an HTTP status and an `ErrorResponse`."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from autopilot.operations.job_names import UnknownJobError
from autopilot.operations.plans import UnknownPlanError
from controller.state.connection import StoreError
from controller.state.control_state import RevisionConflictError
from schemas.api.error import MAX_REQUEST_BYTES, ErrorResponse
from schemas.config.policy import Policy
from schemas.errors import AutopilotError, InputError, format_error_details
from streams.kafka.errors import KafkaClientError

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorResponse, "description": description}
    for status, description in {
        400: "The body is not JSON.",
        401: "The token is missing or invalid.",
        403: "The token is read-only, or the request is cross-site.",
        404: "There is no such job or plan.",
        409: "The job was edited concurrently (`conflict`), or its state forbids it (`refused`).",
        413: f"The body exceeds {MAX_REQUEST_BYTES >> 20} MiB.",
        422: "The request is invalid.",
        503: "Redis or Kafka is unreachable.",
    }.items()
}
_STATUS_BY_ERROR_TYPE = (
    (UnknownJobError, 404, "unknown_job"),
    (UnknownPlanError, 404, "unknown_plan"),
    (InputError, 422, "invalid"),
    (RevisionConflictError, 409, "conflict"),
    ((StoreError, KafkaClientError), 503, "unavailable"),
    (AutopilotError, 409, "refused"),
)


def build_error_response(
    status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse(ErrorResponse(code=code, message=message).model_dump(), status, headers)


def register_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(AutopilotError)
    async def handle_autopilot_error(_: Request, error: AutopilotError) -> JSONResponse:
        status, code = next(
            (status, code)
            for error_type, status, code in _STATUS_BY_ERROR_TYPE
            if isinstance(error, error_type)
        )
        return build_error_response(status, code, str(error))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        error_details = [
            detail | {"loc": detail["loc"][1:] or detail["loc"]} for detail in error.errors()
        ]
        return build_error_response(
            422, "invalid", "\n".join(format_error_details(error_details, Policy))
        )

    @app.exception_handler(HTTPException)
    async def handle_http_exception(_: Request, error: HTTPException) -> JSONResponse:
        message = f"{error.detail}; /api/openapi.json describes the available routes"
        code = HTTPStatus(error.status_code).name.lower()
        return build_error_response(error.status_code, code, message, error.headers)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_: Request, __: Exception) -> JSONResponse:
        return build_error_response(
            500, "error", "the request failed unexpectedly; see the service's log"
        )
