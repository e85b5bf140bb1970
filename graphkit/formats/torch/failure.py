"""What to say when a PyTorch model fails."""

import re

from graphkit.errors import ModelError

_LONGEST = 400


class NeedsWeights(ModelError):
    """A model on the meta device reads elements that depend on its weights."""


def in_brief(error: BaseException) -> str:
    """torch's errors can run to pages. This finds the line that says what went wrong."""
    lines = [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    # TorchScript puts its traceback first, and the cause last.
    cause = lines[-1] if "TorchScript" in lines[0] else lines[0]
    if cause.endswith(":") and len(lines) > 1 and cause is lines[0]:  # a heading, with the cause below it
        cause = f"{cause} {lines[1]}"
    return cause[:_LONGEST].rstrip(".:")
