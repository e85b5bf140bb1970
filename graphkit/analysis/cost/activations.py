"""What one element of an activation costs."""

from collections.abc import Mapping

from graphkit.errors import UsageError, no_such

ActivationCosts = str | Mapping[str, int] | None

WEIGHTED = {
    "Relu": 1, "Relu6": 2, "LeakyRelu": 3, "PRelu": 4, "Elu": 4, "Sigmoid": 4, "HardSigmoid": 4,
    "Tanh": 5, "HardSwish": 5, "Gelu": 9,
}  # fmt: skip
_UNWEIGHTED = ("Celu", "Clip", "Glu", "LogSigmoid", "Mish", "RRelu", "Selu", "Shrink", "Softplus", "Softsign")
_SYNONYMS = {"silu": "swish", "hardtanh": "clip", "threshold": "thresholdedrelu"}
_NAMES = (*WEIGHTED, *_UNWEIGHTED, "Swish", "ThresholdedRelu")


def activation_key(name: str) -> str:
    """The same for ONNX's, aten's and torch.nn's names of an activation."""
    key = name.lower().replace("_", "").removeprefix("aten::")
    return _SYNONYMS.get(key, key)


def activation_weights(setting: ActivationCosts) -> dict[str, int]:
    """FLOPs per element by `activation_key`. An activation that is not in it costs 1."""
    if setting is None:
        return {}
    if isinstance(setting, str):
        presets: dict[str, Mapping[str, int]] = {"uniform": {}, "weighted": WEIGHTED}
        if setting.lower() not in presets:
            raise no_such("activation_costs preset", setting, presets)
        setting = presets[setting.lower()]
    if not isinstance(setting, Mapping):
        raise UsageError(f"activation_costs must be 'weighted' or a mapping from operator to weight, not {setting!r}")
    known = set(map(activation_key, _NAMES))
    for name, weight in setting.items():
        if activation_key(str(name)) not in known:
            raise no_such("activation", str(name), _NAMES, "activation_costs")
        if type(weight) is not int or weight < 0:
            raise UsageError(f"activation_costs: the weight of {name} must be a whole number, not {weight!r}")
    weights = {activation_key(name): weight for name, weight in setting.items()}
    return {"relu6": weights["clip"]} | weights if "clip" in weights else weights  # in ONNX a Relu6 is a Clip
