"""An export at fixed sizes often has them built into its constants, so that other given sizes cannot run."""

from typing import NamedTuple

from graphkit.analysis.inputs.bind import Binding
from graphkit.analysis.inputs.declared import input_formulas
from graphkit.errors import ShapeError


class Replaced(NamedTuple):
    """A size that the file states as a number, and the formula that was given in its place."""

    input: str
    axis: int
    stored: int
    given: str

    def __str__(self) -> str:
        what = "batch size" if self.axis == 0 else "size"
        return f"the {what} {self.stored} (axis {self.axis} of the input {self.input!r})"


def replaced_sizes(binding: Binding) -> list[Replaced]:
    if not binding.contradicts_file:
        return []
    given = binding.formulas()
    return [
        Replaced(value.name, axis, int(old), new)
        for value, stored in input_formulas(binding.graph).items()
        for axis, (old, new) in enumerate(zip(stored or (), given.get(value) or (), strict=False))
        if old.isdigit() and old != new
    ]


def way_out(size: Replaced) -> str:
    if size.axis == 0:
        return "Open the batch first with `graphkit convert --dynamic-batch`, or export the model at the size you need"
    return "Export the model again at the size you need, or with that axis dynamic"


def blame_built_in_size(error: ShapeError, binding: Binding) -> ShapeError | None:
    """The error with its likely cause, if a given size has replaced a stored one."""
    sizes = replaced_sizes(binding)
    if not sizes:
        return None
    first_on_axis = {size.axis: size for size in reversed(sizes)}
    subject = " or ".join(str(first_on_axis[axis]) for axis in sorted(first_on_axis))
    return ShapeError(f"{error.problem}; {subject} is built into the model", hint=way_out(sizes[0]))
