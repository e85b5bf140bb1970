"""What `graphkit compare` has found, as JSON or CSV."""

import sys
from typing import Any

from graphkit.analysis.cost.result import FORMAT
from graphkit.runtime.verify.compare import Findings
from graphkit.views.data.csv import Field, csv_text

_MEASURES = ("relative_error", "max_error", "cosine", "tolerance")


def _number(number: float) -> float:
    """JSON has no infinity. The largest double still exceeds any tolerance that a script compares it with."""
    return min(number, sys.float_info.max)


def agreement_to_dict(findings: Findings) -> dict[str, Any]:
    outputs = {
        name: {
            **{measure: _number(getattr(error, measure)) for measure in _MEASURES},
            "agrees": error.agrees,
            "name_in_b": error.name_in_b,
            "problem": error.problem or None,
        }
        for name, error in findings.outputs.items()
    }
    drift = findings.first_drift
    return {
        "format": FORMAT,
        "a": findings.a,
        "b": findings.b,
        "agrees": findings.agrees,
        "inputs": findings.inputs,
        "runs": findings.runs,
        "outputs": outputs,
        "first_drift": drift and drift._asdict() | {"relative_error": _number(drift.relative_error)},
        "notes": list(findings.notes),
        "unchecked": list(findings.unchecked),
    }


def agreement_to_csv(findings: Findings) -> str:
    rows: list[list[Field]] = [["output", *_MEASURES, "agrees"]]
    for name, error in findings.outputs.items():
        rows.append([name, *(getattr(error, measure) for measure in _MEASURES), str(error.agrees).lower()])
    return csv_text(rows)
