"""Nodes that look alike share an answer only if nothing that the rules read tells them apart."""

import inspect
import re

import numpy as np
import pytest

import graphkit
from graphkit.analysis.shapes.reuse import has_pure_rules
from graphkit.ops.registry import known_operators
from graphkit.ops.standard.matmul import MatMul
from tests.helpers import parsed, random, run_onnx

MASK = np.arange(600) % 3 == 0
PAIRS = {
    "attributes": ("a = Flatten <axis = 1> (x) b = Flatten <axis = 3> (x)", {}),
    "integers": ("a = Reshape(x, p) b = Reshape(x, q)", {"p": [2, -1], "q": [3, -1]}),
    "computed integers": ("m = Neg(p) n = Neg(q) a = Reshape(x, m) b = Reshape(x, n)", {"p": [-2, 1], "q": [-3, 1]}),
    "floats": (
        'a = Resize(x, "", p) b = Resize(x, "", q)',
        {"p": np.float32([1, 1, 2, 2]), "q": np.float32([1, 1, 3, 1])},
    ),
    "large masks": ("a = Compress(x, p) b = Compress(x, q)", {"p": MASK, "q": ~MASK}),
    "large computed masks": ("m = Not(p) n = Not(q) a = NonZero(m) b = NonZero(n)", {"p": MASK, "q": ~MASK}),
}


@pytest.mark.parametrize("difference", PAIRS)
def test_lookalikes_keep_their_own_shapes(difference):
    nodes, stored = PAIRS[difference]
    model = parsed(f"g (float[1,6,10,10] x) => (a, b) {{ {nodes} }}", **stored)
    tensors = graphkit.analyze(model).to_dict()["tensors"]
    expected = [list(result.shape) for result in run_onnx(model, {"x": random(1, 6, 10, 10)})]
    assert expected[0] != expected[1] and [tensors[name]["shape"] for name in "ab"] == expected


def test_sizes_from_different_data_stay_apart():
    report = graphkit.analyze(parsed("g (float[9] p, float[9] q) => (a, b) { a = Unique(p) b = Unique(q) }"))
    assert len(report.to_dict()["symbols"]) == 2


def test_equal_layers_ask_the_rules_once(monkeypatch):
    asked, rule = [], MatMul.cost
    monkeypatch.setattr(MatMul, "cost", lambda self, node: asked.append(node) or rule(self, node))
    layers = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(20))
    model = parsed(f"g (float[n,4] x0) => (x20) {{ {layers} }}", **{f"w{n}": random(4, 4, seed=n) for n in range(20)})
    assert graphkit.analyze(model).total() == "320*n" and len(asked) == 1


def test_rules_that_look_beyond_their_node_say_so():
    kinds = {type(operator) for (domain, _), operator in known_operators().items() if domain == ""}
    bases = {base for kind in kinds if has_pure_rules(kind) for base in kind.__mro__[:-2]}
    looking = {base.__name__ for base in bases if re.search(r"\.(producer|users|tensor)\b", inspect.getsource(base))}
    assert len(bases) > 50 and looking <= {"SequenceAt"}  # A node that reads a sequence asks no question.
