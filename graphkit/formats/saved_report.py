"""Reads a JSON report back, so that a model can be compared with one that is no longer at hand."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, ClassVar

from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.result import FORMAT, Amount, Costs, Group, NodeCost, SymbolInfo, TensorInfo
from graphkit.analysis.inputs.caches import is_cache_name
from graphkit.analysis.inputs.equations import Substitution
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.modules.names import scopes_of
from graphkit.errors import GraphkitError, ModelError, UsageError, no_such
from graphkit.formats.text import read_text
from graphkit.symbolic import Dim, Expr, FormulaError, Symbol, parse, variable
from graphkit.symbolic.conditions import Condition

_HEAD = 256  # bytes
_AGAIN = "Write it again with `graphkit cost MODEL --format json`"
_Reader = Callable[[Any], Any]


@dataclass
class SavedCosts(Costs):
    """What a report holds: no node has its inputs, its traffic or its rule."""

    is_saved: ClassVar[bool] = True

    stored_modules: Mapping[str, Mapping[str, Amount]] = field(default_factory=dict)

    def by_module(self) -> dict[str, Group]:
        """The stored sums know who called a shared PyTorch module. A container has 0 there, so it is summed here."""
        groups = super().by_module()
        for name, stored in self.stored_modules.items():
            group = groups.get(name) or Group.of([])
            if stored["macs"] != 0 or stored["flops"] != 0:
                optional = {metric: amount for metric, amount in stored.items() if metric in self.optional}
                group = group._replace(macs=stored["macs"], flops=stored["flops"], optional=optional)  # type: ignore[arg-type]
            groups[name] = group._replace(params=stored["params"])  # type: ignore[arg-type]
        return groups


def is_report(path: Path) -> bool:
    """Whether the file is JSON and no model's config. A shell may have written it in any encoding."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        head = stream.read(_HEAD).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return re.match(rb'\s*\{\s*"(format|by_module|a|arena_bytes)"', head) is not None


def read_report(path: Path, spec: InputSpec) -> Costs:
    """The specification's shapes and sizes give values to the report's symbols."""
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is damaged JSON ({error})", hint=_AGAIN) from None
    if not isinstance(document, dict) or not {"format", "totals", "nodes"} <= document.keys():
        raise ModelError(f"{path} is not the report of one model", hint=_AGAIN)
    if document["format"] != FORMAT:
        raise ModelError(f"{path} has the format {document['format']!r}, not {FORMAT}", hint="Upgrade graphkit")
    try:
        return _costs(document, path.name, _dims(document, spec, path))
    except FormulaError as error:
        raise ModelError(f"{path} holds a damaged formula: {error.problem}", hint=_AGAIN) from None
    except UsageError:
        raise
    except (GraphkitError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"it lacks the field {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(f"{path} is a damaged report: {problem}", hint=_AGAIN) from None


def _dims(document: dict[str, Any], spec: InputSpec, path: Path) -> dict[str, str]:
    for name in sorted(spec.dims.keys() - document["symbols"].keys()):
        raise no_such("size", name, document["symbols"])
    dims, tensors = dict(spec.dims), document["tensors"]
    for name, shape in spec.shapes.items():
        if name and name not in tensors:
            raise no_such("input", name, document.get("inputs", ()))
        stored = [str(size) for size in tensors[name or next(iter(tensors))]["shape"] or ()]  # The inputs come first.
        pairs = list(zip(stored, shape, strict=False))
        if len(stored) != len(shape) or any(old.isdigit() and old != new for old, new in pairs):
            problem = f"{path} is a report for the shape [{', '.join(stored)}], not [{', '.join(shape)}]"
            raise UsageError(problem, hint=_AGAIN)
        dims |= {old: new for old, new in pairs if old != new and old in document["symbols"]}
    return dims


def _costs(document: dict[str, Any], name: str, dims: dict[str, str]) -> Costs:
    symbols = {name: _symbol(name, info) for name, info in document["symbols"].items()}
    read = _reader(symbols, dims)
    totals = {metric: read(amount) for metric, amount in document["totals"].items() if metric in METRICS}
    if missing := [
        each.name
        for each in METRICS.values()
        if "totals" in each.uses and not each.added_by and totals.get(each.name) is None
    ]:
        raise KeyError(missing[0])
    optional = frozenset(metric for metric in totals if METRICS[metric].added_by)
    by_node = [metric for metric in optional if "rows" in METRICS[metric].uses]
    reasons = {entry["node"]: entry["reason"] for entry in document["uncounted"]}
    nodes = [_node(entry, read, by_node, reasons) for entry in document["nodes"]]
    conditions = [Condition(*re.split(r" (==|!=|<=|>=) ", text)) for text in document.get("conditions", ())]
    for condition in conditions if dims else ():
        if Condition.between(read(condition.left), condition.relation, read(condition.right)) is False:
            raise UsageError(
                f"the formulas in {name} hold only where {condition}", hint="Cost the model at these sizes"
            )

    def shape(sizes: list[Any] | None) -> Any:
        return None if sizes is None else tuple(map(read, sizes))

    is_open = any(isinstance(amount, Expr) for amount in totals.values())
    return SavedCosts(
        name=name,
        status="incomplete" if reasons or document["status"] == "incomplete" else "symbolic" if is_open else "exact",
        symbols={
            name: SymbolInfo(info["origin"], info.get("node"), read(info.get("min")), read(info.get("max")))
            for name, info in document["symbols"].items()
            if name not in dims
        },
        totals=totals,
        nodes=nodes,
        tensors={
            name: TensorInfo(info["dtype"], shape(info["shape"]), "activation", "")
            for name, info in document["tensors"].items()
        },
        inputs=list(document.get("inputs", ())),
        outputs=[],
        optional=optional,
        functions={
            _operator(name): list(map(_operator, within)) for name, within in document.get("functions", {}).items()
        },
        partial=frozenset(metric for metric in by_node if any(node.amount(metric) is None for node in nodes)),
        conditions=tuple(condition for condition in conditions if not dims.keys() >= set(condition.names)),
        assumptions=list(document.get("assumptions", ())),
        declared_shapes=list(document.get("declared_shapes", ())),
        stored_modules={
            module: {metric: read(amount) for metric, amount in row.items()}
            for module, row in document["by_module"].items()
        },
    )


def _operator(qualified: str) -> tuple[str, str]:
    domain, _, op = qualified.rpartition("::")
    return domain, op


def _symbol(name: str, info: Mapping[str, Any]) -> Symbol:
    if info["origin"] == "input":
        return Symbol(name, low=0 if is_cache_name(name) else 1)
    low, high = (info[key] if type(info[key]) is int else limit for key, limit in (("min", -inf), ("max", inf)))
    return Symbol(name, "data", low, high)


def _reader(symbols: dict[str, Symbol], dims: dict[str, str]) -> _Reader:
    sizes = Substitution(dims)
    sizes.known.update({name: variable(symbol) for name, symbol in symbols.items() if name not in dims})
    formulas: dict[str, Dim] = {}

    def read(amount: Any) -> Any:
        if isinstance(amount, str):
            return formulas[amount] if amount in formulas else formulas.setdefault(amount, parse(amount, sizes.lookup))
        if amount is None or (type(amount) in (int, float) and abs(amount) < inf):
            return amount
        raise ValueError(f"{amount!r} is no count")

    return read


def _node(entry: Mapping[str, Any], read: _Reader, optional: list[str], reasons: Mapping[str, str]) -> NodeCost:
    module = entry["module"]
    return NodeCost(
        name=entry["name"],
        path=entry["path"],
        op=entry["op"],
        domain=entry["domain"],
        module=module,
        scopes=scopes_of(module),
        inputs=(),
        outputs=tuple(entry["outputs"]),
        macs=read(entry["macs"]),
        flops=read(entry["flops"]),
        params=entry["params"],
        output_bytes=None,
        traffic_bytes=0,
        live_bytes=None,
        uncounted=reasons.get(entry["path"], ""),
        parent="",
        body="",
        runs=1,
        cost=None,
        rule="",
        optional={metric: read(entry[metric]) for metric in optional} or None,
    )
