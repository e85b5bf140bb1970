"""The JSON report."""

import json
from typing import Any

from graphkit.analysis.cost.result import FORMAT, Costs, Quantity, SymbolInfo
from graphkit.pause import collector_paused


@collector_paused()
def to_dict(costs: Costs) -> dict[str, Any]:
    texts: dict[Quantity, str] = {}

    def plain(quantity: Quantity) -> int | str | None:
        if quantity is None or isinstance(quantity, int):
            return quantity
        return texts.get(quantity) or texts.setdefault(quantity, str(quantity))

    def counts(item: Any) -> dict[str, int | str | None]:
        return {"macs": plain(item.macs), "flops": plain(item.flops), "params": item.params}

    def symbol(info: SymbolInfo) -> dict[str, Any]:
        if info.origin == "input":
            return {"origin": "input"}
        return {"origin": info.origin, "node": info.node, "min": plain(info.min), "max": plain(info.max)}

    return {
        "format": FORMAT,
        "status": costs.status,
        "symbols": {name: symbol(info) for name, info in costs.symbols.items()},
        "totals": {name: plain(quantity) for name, quantity in costs.totals.items()},
        "by_op": {name: {"count": group.count, **counts(group)} for name, group in costs.by_op().items()},
        "by_module": {name: counts(group) for name, group in costs.by_module().items()},
        "nodes": [
            {
                "name": node.name,
                "path": node.path,
                "op": node.op,
                "domain": node.domain,
                "module": node.module,
                "outputs": list(node.outputs),
                **counts(node),
            }
            for node in costs.nodes
        ],
        "tensors": {
            name: {"dtype": info.dtype, "shape": None if info.shape is None else list(map(plain, info.shape))}
            for name, info in costs.tensors.items()
        },
        "uncounted": [{"node": node.path, "op": node.op, "reason": node.uncounted} for node in costs.uncounted],
    }


def to_json(costs: Costs) -> str:
    return dumps(to_dict(costs))


def dumps(document: dict[str, Any]) -> str:
    """One line for each node, tensor or other entry, so that reports are easy to grep and to diff."""
    sections = []
    for key, content in document.items():
        if content and isinstance(content, dict):
            lines = (f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in content.items())
            text = "{\n" + ",\n".join(lines) + "\n  }"
        elif content and isinstance(content, list):
            text = "[\n" + ",\n".join(f"    {json.dumps(entry)}" for entry in content) + "\n  ]"
        else:
            text = json.dumps(content)
        sections.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(sections) + "\n}\n"
