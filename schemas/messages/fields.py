"""Field types that several messages use."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, StringConstraints


def _validate_year(timestamp: datetime) -> datetime:
    if not 1970 <= timestamp.year < 3000:
        raise ValueError("should be between the years 1970 and 3000")
    return timestamp


Name = Annotated[str, StringConstraints(min_length=1, max_length=1024)]
Timestamp = Annotated[AwareDatetime, AfterValidator(_validate_year)]
