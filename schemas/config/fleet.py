"""Limits that apply to all jobs together."""

from typing import Annotated

from pydantic import Field

from schemas.config.base import ConfigModel
from schemas.fields import LenientNumber


class FleetConfig(ConfigModel):
    max_changes: Annotated[int, LenientNumber] = Field(5, ge=1)
    """Maximum concurrent changes. With several clusters, each is limited to one fewer."""
    max_cu: Annotated[float, Field(gt=0), LenientNumber] | None = None
    """The CU quota of all jobs together. It blocks scale-ups and never causes a scale-down."""
    pause_after_failures: Annotated[int, LenientNumber] = Field(3, ge=1)
    """The fleet is paused after consecutive failed changes on this many different jobs."""
    max_jobs: Annotated[int, LenientNumber] = Field(5000, ge=1)
    """Maximum jobs per agent process. Snapshots of additional jobs are dropped."""
