"""The counts that libraries give their operators with torch's `register_flop_formula`."""

import sys
from typing import Any

from graphkit.ir import Node
from graphkit.ops import Cost
from graphkit.ops.aten import Aten

FLOPS = "registered_flops"  # the attribute that holds what the formula gave for a call


class Registered(Aten):
    def cost(self, node: Node) -> Cost:
        """The FLOPs of the formula that is registered with torch, which counts two for each MAC."""
        return Cost(*divmod(int(node.attrs[FLOPS]), 2))


def registered_formula(func: Any) -> Any:
    """None if there is none. torch's own formulas, for aten, leave out all but products, and are not used."""
    counter = sys.modules.get("torch.utils.flop_counter")  # whoever registers a formula has imported it
    return None if counter is None or func.namespace == "aten" else counter.flop_registry.get(func.overloadpacket)
