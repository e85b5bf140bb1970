"""Python operator files and installed packs, mostly through the manual's own examples."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import UsageError
from graphkit.formats.op_files import load_operators
from graphkit.ops.registry import known_operators
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import at, cli, parsed, random, rewritten, run_onnx, single_node

PAGE = (Path(__file__).parents[3] / "docs/reference/operators.md").read_text(encoding="utf-8")
(DECLARATIONS, OVERRIDE), (FUNCTION, CLASS), (ENTRY_POINT,) = (
    re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL) for language in ("yaml", "python", "toml")
)
CORRELATE = single_node("Correlate", {"a": ("n", 8, 5, 6), "b": ("n", 8, 5, 6)}, domain="acme", radius=1)
X, W = random(2, 4), random(4, 3)
GATED = np.maximum(X @ W, X @ W / 4)


def gated_mix(op="GatedMix", stored="w"):
    return single_node(op, {"x": X, "w": W}, stored, domain="acme", slope=0.25)


def test_the_manuals_yaml(ops_file):
    text = "g (float[2,4] x) => (float[] y) { t = acme.BlockMix<repeat=2>(x, w)\n y = FastRelu(t) }"
    report = graphkit.analyze(parsed(text, domains={"acme": 1}, w=W), ops=ops_file(DECLARATIONS))
    assert (report.status, report.total(), report.total(metric="flops")) == ("exact", 24, 48 + 12)


def test_the_manuals_override(ops_file):
    inputs = {
        "value": (1, 6, 1, 2),
        "maps": np.array([[2, 3]]),
        "at": (1, 1, 1, 2),
        "by": (1, 1, 1, 8),
        "w": (1, 1, 1, 4),
    }
    model = single_node("MultiScaleDeformableAttnTRT2", inputs)
    assert [graphkit.analyze(model, ops=ops).total(metric="flops") for ops in ((), ops_file(OVERRIDE))] == [100, 80]


def test_the_manual_lists_every_plugin():
    packs = ("bevformer", "mmdeploy", "tensorrt")
    names = {name for (_, name), each in known_operators().items() if type(each).__module__.split(".")[2] in packs}
    assert len(names) > 20
    assert [name for name in names if f"`{name.replace('TRT2', 'TRT')}`" not in PAGE] == []


def test_one_function_gives_shapes_costs_folding_and_decomposition(ops_file):
    path = ops_file(FUNCTION, "my_ops.py")
    report = graphkit.analyze(gated_mix(), ops=path).to_dict()
    assert (report["tensors"]["y"]["shape"], report["totals"]["macs"], report["totals"]["params"]) == ([2, 3], 24, 12)
    written, _ = rewritten(gated_mix(), Decompose(), ops=path)
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], GATED, atol=1e-6)
    folded, _ = rewritten(gated_mix(stored="xw"), FoldConstants(), ops=path)
    np.testing.assert_allclose(run_onnx(folded, {})[0], GATED, atol=1e-6)
    assert graphkit.analyze(gated_mix()).status == "incomplete"


def test_an_alias_of_such_a_function(ops_file):
    files = [ops_file("ops: [{op: Other, same_as: GatedMix}]"), ops_file(FUNCTION, "my_ops.py")]
    assert graphkit.analyze(gated_mix("Other"), ops=files).total() == 24
    written, _ = rewritten(gated_mix("Other"), Decompose(), ops=files)
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], GATED, atol=1e-6)


def test_a_class(ops_file):
    assert at(graphkit.analyze(CORRELATE, ops=ops_file(CLASS, "my_ops.py")).total(), n=2) == 2 * 9 * 5 * 6 * 8


def test_a_neighbours_operators_are_there_on_every_load(ops_file):
    ops_file(CLASS, "acme_neighbour.py")
    path = ops_file("import acme_neighbour", "my_ops.py")
    assert [list(load_operators([path])) for _ in range(2)] == [[("acme", "Correlate")]] * 2


@pytest.mark.parametrize(("text", "words"), [("x = 1", "defines no operator"), ("\nimport no_such", "line 2: Module")])
def test_a_file_that_will_not_do(ops_file, text, words):
    with pytest.raises(UsageError, match=f"my_ops.py.*{words}"):
        load_operators([ops_file(text, "my_ops.py")])


def test_an_installed_pack(tmp_path):
    ((group, entries),) = tomllib.loads(ENTRY_POINT)["project"]["entry-points"].items()
    files = {
        "acme/__init__.py": "",
        f"{entries['acme'].replace('.', '/')}.py": CLASS,
        "acme-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        "acme-1.0.dist-info/entry_points.txt": f"[{group}]\nacme = {entries['acme']}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    onnx.save(CORRELATE, tmp_path / "model.onnx")
    done = cli("cost", tmp_path / "model.onnx", "--dim", "n=2", "--format", "json", env={"PYTHONPATH": str(tmp_path)})
    assert json.loads(done.stdout)["totals"]["macs"] == 2 * 9 * 5 * 6 * 8


def with_method(ops_file, method, header=""):
    return ops_file(f"{header}{CLASS}\n    def {method}\n", "my_ops.py")


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("shape(self, node): return nope", r"`shape`.*my_ops.py, line \d+: NameError"),
        ("shape(self, node): pass", "`shape`.*my_ops.py.*a tuple of sizes"),
        ("cost(self, node): raise RuntimeError('no')", r"`cost`.*my_ops.py, line \d+: RuntimeError: no"),
        ("cost(self, node): return 5", "`cost`.*my_ops.py.*graphkit.Cost"),
        ("cost(self, node): return graphkit.Cost(macs=5 / 2)", "`cost`.*my_ops.py.*not 2.5"),
    ],
)
def test_a_mistake_in_a_class_names_the_file_and_the_method(ops_file, method, words):
    (uncounted,) = graphkit.analyze(CORRELATE, ops=with_method(ops_file, method)).to_dict()["uncounted"]
    assert re.search(words, uncounted["reason"])


@pytest.mark.parametrize(("macs", "expected"), [("24 / 2", 12), ("{'a': np.int64(2**40), 'b': 2**40}", 2**80)])
def test_a_classs_counts_become_exact_integers(ops_file, macs, expected):
    path = with_method(ops_file, f"cost(self, node): return graphkit.Cost({macs})", "import numpy as np\n")
    total = graphkit.analyze(CORRELATE, ops=path).total()
    assert (type(total), total) == (int, expected)


@pytest.mark.parametrize(("name", "step"), [("value", FoldConstants()), ("decompose", Decompose())])
def test_a_failing_method_leaves_the_node_as_it_is(ops_file, name, step):
    model = single_node("Correlate", dict.fromkeys("ab", random(1, 2, 2, 2)), "ab", domain="acme", radius=1)
    path = with_method(ops_file, f"{name}(self, *arguments): raise NotImplementedError")
    written, result = rewritten(model, step, ops=path)
    assert [node.op_type for node in written.graph.node] == ["Correlate"]
    assert re.search(f"`{name}`.*my_ops.py, line", result.steps[0].notes[0])


def test_a_class_decomposes_to_an_onnxscript_function(ops_file):
    header = "from onnxscript import opset18 as op, script\n@script()\ndef both(a, b): return op.Mul(a, b)\n"
    written, _ = rewritten(CORRELATE, Decompose(), ops=with_method(ops_file, "decompose(self, _): return both", header))
    assert [node.op_type for node in written.graph.node] == ["Mul"]


@pytest.mark.parametrize("product", ["opset13.MatMul(x, w)", "x @ w"])
def test_a_plain_function_takes_the_opset_that_it_uses(ops_file, product):
    text = "import graphkit\nfrom onnxscript import opset13\n@graphkit.decomposition('GatedMix')\n"
    path = ops_file(f"{text}def f(x, w): return {product}\n", "my_ops.py")
    assert graphkit.analyze(gated_mix(), ops=path).total() == 24


WITH_HELPER = """
import graphkit
from onnxscript import opset13, opset18, script

@script()
def leaky(x, slope: float = 0.25):
    return {}.LeakyRelu(x, alpha=slope)

@graphkit.decomposition("GatedMix")
@script()
def doubled(x, w):
    return leaky({}.MatMul(x, w)) * 2.0
"""


@pytest.mark.parametrize("opset", ["opset13", "opset18"])
def test_a_helper_keeps_its_defaults_and_a_literal_works_at_any_opset(ops_file, opset):
    model = parsed("g (float[2,4] x) => (float[2,3] y) { y = GatedMix(x, w) }", 13, w=W)
    written, _ = rewritten(model, Decompose(), ops=ops_file(WITH_HELPER.format(opset, opset), "my_ops.py"))
    onnx.checker.check_model(written, full_check=True)
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], 2 * GATED, atol=1e-6)


def test_a_helper_in_another_opset(ops_file):
    with pytest.raises(UsageError, match=r"my_ops.py, line \d+.*doubled uses 18, leaky uses 13"):
        load_operators([ops_file(WITH_HELPER.format("opset13", "opset18"), "my_ops.py")])


def test_an_integer_serves_for_a_float_attribute(ops_file):
    model = single_node("GatedMix", {"x": X, "w": W}, "w", domain="acme", slope=2)
    written, _ = rewritten(model, Decompose(), ops=ops_file(FUNCTION, "my_ops.py"))
    np.testing.assert_allclose(run_onnx(written, {"x": X})[0], np.minimum(X @ W, 2 * X @ W), atol=1e-6)


def test_a_function_that_needs_an_input_which_the_node_lacks(ops_file):
    with pytest.raises(UsageError, match="gated_mix does not fit GatedMix node 'node': MatMul"):
        graphkit.analyze(single_node("GatedMix", {"x": X}, domain="acme"), ops=ops_file(FUNCTION, "my_ops.py"))


@pytest.mark.parametrize("outputs", [["y"], ["", "z"], ["y", "z"]])
def test_an_omitted_output_costs_nothing(ops_file, outputs):
    path = ops_file(FUNCTION.replace("return ", "return op.MatMul(op.Neg(x), w), "), "my_ops.py")
    model = single_node("GatedMix", {"x": X, "w": W}, "w", outputs, domain="acme")
    _, result = rewritten(model, Decompose(), ops=path)
    assert result.before.total() == result.after.total() == 24 * sum(map(bool, outputs))
