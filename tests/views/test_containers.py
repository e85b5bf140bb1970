import re

import pytest

import graphkit
from graphkit.analysis.cost.comparison import compare
from graphkit.views.files import render
from graphkit.views.framing import Framing
from tests.cli.costed import cells
from tests.helpers import parsed, random

torch = pytest.importorskip("torch")


class Stack(torch.nn.Module):
    """32 MACs in each layer."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(4, 4, bias=False) for _ in range(2)])

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


@pytest.fixture(scope="module")
def report():
    return graphkit.analyze(Stack(), (torch.ones(2, 4),))


def test_a_table_sums_a_module_list_and_the_report_does_not(report):
    assert cells(str(report), "layers ")[1] == "64"
    assert report.total("layers") == 0


def test_a_module_list_can_be_the_focus(report):
    assert re.search(r"layers in Stack: 64\b", render(report.costs, ".dot", Framing(focus="layers")))


def test_a_module_list_does_not_differ_from_its_export(report):
    text = """g (float[2,4] x) => (float[2,4] y) {
        ["/layers.0/MatMul"] h = MatMul(x, v)  ["/layers.1/MatMul"] y = MatMul(h, w) }"""
    exported = graphkit.analyze(parsed(text, v=random(4, 4), w=random(4, 4, seed=1)))
    assert compare(report.costs, exported.costs).by_module["layers"]["macs"][:2] == (64, 64)


def test_weights_that_a_parent_borrows_are_in_one_row():
    layer = torch.nn.TransformerEncoderLayer(4, 1, 8, dropout=0)
    text = str(graphkit.analyze(layer, (torch.ones(3, 4),)))
    assert cells(text, "self_attn.out_proj")[3] == str(4 * 4 + 4)
    assert cells(text, "(itself)")[3] == str(3 * (4 * 4 + 4))
