"""Field types that both configuration and message models use."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from schemas.units import parse_number, reject_thousands_separator

MAX_PARALLELISM = 32768  # Flink's upper bound


def _normalize_case(value: Any) -> Any:
    # YAML 1.1 tools such as Helm convert `off` to false.
    if value is False:
        return "off"
    return value.strip().lower() if isinstance(value, str) else value


def _coerce_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    reject_thousands_separator(value.strip())
    return parse_number(value.strip())


CaseInsensitive = BeforeValidator(_normalize_case)
LenientNumber = BeforeValidator(_coerce_number)
CpuCores = Annotated[float, Field(gt=0, le=1e6), LenientNumber]
Parallelism = Annotated[int, Field(ge=1, le=MAX_PARALLELISM), LenientNumber]
