"""A report is plain data: it can be pickled and copied, and keeps no graph alive."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import pytest

import graphkit
from graphkit.symbolic import Symbol, at_most, maximum, variable
from tests.cli.costed import two_layers, with_bodies, with_unknown
from tests.helpers import parsed, random


def filters(count=2):
    """Each step keeps some of the rows of the one before, so each symbol's limit is the previous symbol."""
    steps = " ".join(f"t{n + 1} = Compress<axis=0>(t{n}, keep)" for n in range(count))
    text = f"g (float[9,4] t0, bool[k] keep) => (y) {{ {steps} y = MatMul(t{count}, w) }}"
    return parsed(text, w=random(4, 4))


def strided():
    text = "g (float[n,1,h,w] x) => (y) { a = Conv<strides=[2,2]>(x, k) b = NonZero(a) y = Neg(b) }"
    return parsed(text, k=random(2, 1, 3, 3))


def assert_same(a, b):
    assert a.to_dict() == b.to_dict() and str(a) == str(b)


@pytest.mark.parametrize("model", [two_layers, with_bodies, with_unknown, filters, strided])
def test_a_copy_says_the_same(model):
    report = graphkit.analyze(model())
    report.by_module()
    assert_same(copy.deepcopy(report), report)
    loaded = pickle.loads(pickle.dumps(report))
    assert_same(loaded, report)
    assert loaded.diff(report).to_dict() == report.diff(report).to_dict()


def test_a_long_chain_of_symbols_does_not_recurse():
    report = graphkit.analyze(filters(400))
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()


def test_another_process_reads_it():
    report = graphkit.analyze(strided())
    script = "import pickle, sys; sys.stdout.buffer.write(str(pickle.load(sys.stdin.buffer)).encode())"
    command = [sys.executable, "-X", "utf8", "-c", script]
    done = subprocess.run(command, input=pickle.dumps(report), capture_output=True, check=True)
    assert done.stdout.decode() == str(report)


def test_loaded_formulas_are_interned_and_keep_their_bounds():
    n = variable(Symbol("n", low=2))
    m = variable(Symbol("m", "data", limit=n))
    new_n, new_m, mixed = pickle.loads(pickle.dumps((n, m, maximum(n // 3, 7) * m)))
    assert mixed is new_m * maximum(7, new_n // 3)
    assert at_most(new_m, new_n) and at_most(2, new_n)
    assert new_n is not n and new_n * n is n * new_n


def assert_frees(load):
    graph = load()
    report, model = graphkit.analyze(graph), weakref.ref(graph.model)
    text = str(report)
    del graph
    gc.collect()
    assert model() is None and str(report) == text
    return report


@pytest.mark.parametrize("model", [with_bodies, filters])
def test_it_does_not_keep_the_graph(model):
    assert_frees(lambda: graphkit.load(model()))


def test_a_pytorch_report():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(8, 3))
    report = assert_frees(lambda: graphkit.load(module, (torch.ones(1, 1, 4, 4),)))
    content = pickle.dumps(report)
    assert b"torch" not in content
    assert_same(pickle.loads(content), report)
    assert copy.deepcopy(report).total("3", "params") == 8 * 3 + 3
