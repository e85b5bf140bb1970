"""Which inputs and outputs are state."""

import pytest

import graphkit
from tests.helpers import parsed

GROWS = 'Concat <axis = 1> ("{}", x)'
SELF, CROSS = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"


@pytest.mark.parametrize(
    ("inputs", "outputs", "rows"),
    [
        ({}, {"present.0.key": "Relu(x)"}, 1),  # A prefill has no cache yet, and returns one.
        ({SELF: 5, CROSS: 7}, {"present.0.decoder.key": GROWS.format(SELF)}, 6 + 7),
        ({CROSS: 7}, {"present.0.encoder.key": "Constant <value = float[0,1,4] {}> ()"}, 7),
        ({"past_0": 5}, {"present_0": "Relu(x)"}, 1),  # A window drops what the input held.
        ({"k_cache_in": 5}, {"k_cache_out": GROWS.format("k_cache_in")}, 6),
        ({"past_values": 5}, {"forecast": GROWS.format("past_values")}, 0),
        ({}, {"representation": "Relu(x)", "presentation": "Neg(x)"}, 0),
    ],
)
def test_state_bytes(inputs, outputs, rows):
    declared = "".join(f', float[1,{length},4] "{name}"' for name, length in inputs.items())
    names, nodes = ", ".join(f'"{name}"' for name in outputs), " ".join(f'"{a}" = {b}' for a, b in outputs.items())
    model = parsed(f"g (float[1,1,4] x{declared}) => ({names}) {{ {nodes} }}")
    assert graphkit.analyze(model).total(metric="state_bytes") == rows * 4 * 4
