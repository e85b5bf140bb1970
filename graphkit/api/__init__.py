"""The functions that programs call, each with the options of its command."""

from graphkit.api.costing import analyze, load_report
from graphkit.api.files import load, save
from graphkit.api.rewriting import convert, extract
from graphkit.api.serving import llm

__all__ = ["analyze", "convert", "extract", "llm", "load", "load_report", "save"]
