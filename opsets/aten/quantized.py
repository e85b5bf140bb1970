"""torch.ao's quantized operators, at the MACs of their float forms. The recorder unpacks their weights."""

from dataclasses import replace

from graphkit.ir import Node
from graphkit.ops import Cost
from graphkit.ops.aten import Aten, rule_for
from graphkit.ops.kernel import Kernel

from . import aten

_FLOAT_FORMS = {
    **{name: name for name in ("linear", "matmul", "add", "mul", "cat", "hardswish", "leaky_relu", "elu", "celu")},
    **{name: name for name in ("sigmoid", "softmax", "prelu", "relu6", "layer_norm", "group_norm")},
    **{name: name for n in (1, 2, 3) for name in (f"conv{n}d", f"conv_transpose{n}d")},
    **{f"batch_norm{axes}": "batch_norm" for axes in ("", "1d", "2d", "3d")},
    "add_scalar": "add",
    "mul_scalar": "mul",
    "dropout": "clone",
}
_VARIANTS = {
    f"quantized::{name}{relu}{dynamic}": (float_form, bool(relu))
    for name, float_form in _FLOAT_FORMS.items()
    for relu in (("", "_relu") if float_form.startswith(("linear", "conv", "add", "mul", "batch")) else ("",))
    for dynamic in (("", "_dynamic", "_dynamic_fp16") if float_form.startswith(("linear", "conv")) else ("",))
}


@aten(*_VARIANTS)
class Quantized(Aten):
    def convolution(self, node: Node) -> Kernel | None:
        return (rule_for(_VARIANTS[node.op][0]) or Aten()).convolution(node)

    def cost(self, node: Node) -> Cost:
        """That of its float form, and of the ReLU that is fused to it."""
        float_form, has_relu = _VARIANTS[node.op]
        cost = (rule_for(float_form) or Aten()).cost(node)
        return replace(cost, activations={"Relu": node.output.size}) if has_relu else cost
