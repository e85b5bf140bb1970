import subprocess
import sys

import onnx

from tests.helpers import random
from tests.opsets.microsoft.cases import Case


def test_decomposing_imports_no_onnxscript(tmp_path):
    onnx.save(Case("QuickGelu", [random(2, 3)]).model, tmp_path / "m.onnx")
    script = """
import sys, graphkit
graph = graphkit.load("m.onnx")
graphkit.Pipeline.from_yaml("profile").run(graph)
print([node.op for node in graph.nodes], "onnxscript" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "['Mul', 'Sigmoid', 'Mul'] False"


def test_a_node_with_an_input_that_is_not_understood_stays():
    x = random(2, 5, 12)
    Case("QuickGelu", [x, x]).check_refusal("2 inputs")
    Case("MultiHeadAttention", [x, x, x, *[None] * 7, x], num_heads=3).check_refusal("9 inputs")


def test_a_node_with_an_output_that_is_not_understood_stays():
    Case("QuickGelu", [random(2, 3)], 2).check_refusal("'y1'")
