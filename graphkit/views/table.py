from graphkit.analysis.costs import Costs


def to_text(costs: Costs) -> str:
    return f"{costs.status} {costs.totals}"


def totals_side_by_side(columns: dict[str, Costs]) -> str:
    return "\n".join(f"{name}: {to_text(costs)}" for name, costs in columns.items())
