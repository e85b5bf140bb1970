"""A drawing before its layout: boxes with their words, the frames around them, and arrows."""

from dataclasses import dataclass
from typing import Literal


@dataclass(eq=False, slots=True)
class Frame:
    """An open module or body."""

    name: str
    cost: str
    tooltip: str
    weight: int
    is_body: bool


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
    label: str = ""
    is_implied: bool = False  # its label goes without saying
    # A body gives its If or Loop a "result". What a Loop has "carried" flows backwards, from target to source.
    kind: Literal["data", "result", "carried"] = "data"


@dataclass
class Sketch:
    title: str
    notes: list[str]
    whole: int  # the weight of the whole model
    boxes: list[Box]  # in the order in which they run
    arrows: list[Arrow]
