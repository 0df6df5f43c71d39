"""Why a job changes or holds, as a code and parameters. `messages.py` renders the text."""

from string.templatelib import Template

from msgspec import Struct

from schemas.reason_codes import ReasonCode


class Reason(Struct, frozen=True):
    code: ReasonCode
    template: Template
    """Each interpolation is a parameter. Its format spec names its type, such as `duration`."""
