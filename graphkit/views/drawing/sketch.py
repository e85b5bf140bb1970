"""A drawing before its layout: boxes with their words, the frames around them, and arrows."""

from dataclasses import dataclass
from typing import Literal

USUAL_TYPE = "float32"  # An input of this type needs no label.


def is_narrow(dtype: str) -> bool:
    """Whether it is a type of reduced precision, such as float16 or int8."""
    return is_half(dtype) or dtype.endswith(("int2", "int4", "int8", "int16")) or dtype.startswith(("float4", "float8"))


def is_half(dtype: str) -> bool:
    return dtype in ("float16", "bfloat16")


@dataclass(eq=False, slots=True)
class Frame:
    """An open module, a body, or a run of equal modules."""

    name: str
    cost: str
    tooltip: str
    weight: int
    kind: Literal["module", "body", "run"]
    modules: int = 0  # how many a run stands for


@dataclass(eq=False, slots=True)
class Box:
    kind: Literal["node", "group", "input", "output", "rest", "connector"]
    lines: list[str]
    tooltip: str = ""
    weight: int = 0
    is_uncounted: bool = False
    frames: tuple[Frame, ...] = ()  # outermost first


@dataclass(eq=False, slots=True)
class Arrow:
    source: Box
    target: Box
    shape: str = ""
    dtype: str = ""
    # The shape and the type are written only where they differ from those that entered the source.
    has_new_shape: bool = True
    has_new_type: bool = False
    # A body gives its If or Loop a "result". What a Loop has "carried" flows backwards, from target to source.
    kind: Literal["data", "result", "carried"] = "data"


@dataclass
class Sketch:
    title: str
    notes: list[str]
    whole: int  # the weight of the whole model
    boxes: list[Box]  # in the order in which they run
    arrows: list[Arrow]
