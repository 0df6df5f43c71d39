"""The error response and the request size limit of the HTTP API."""

from pydantic import BaseModel, Field

MAX_REQUEST_BYTES = 2**20


class ErrorResponse(BaseModel):
    """The body of every error response."""

    code: str = Field(description="A stable, machine-readable error code.")
    message: str = Field(description="The cause and the fix, with one line per error.")
