"""torch's errors can run to pages. This finds the line that says what went wrong."""

import re

_LONGEST = 400


def in_brief(error: BaseException) -> str:
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    # TorchScript puts its traceback first, and the cause last.
    cause = lines[-1] if "TorchScript" in lines[0] else lines[0]
    return cause[:_LONGEST].rstrip(".:")
