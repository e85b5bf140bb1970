"""No pass leaves a quantization annotation or a training graph that names a missing tensor."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper

import graphkit
from graphkit.errors import ModelError
from graphkit.passes import Outcome, Pass
from graphkit.passes.convert_precision import ConvertPrecision
from graphkit.passes.dynamic_batch import DynamicBatch
from graphkit.passes.extract import Extract
from graphkit.passes.fuse import Fuse
from graphkit.passes.schedule import Schedule
from graphkit.passes.surgeon import Surgeon
from graphkit.passes.verify import Verify
from tests.helpers import parsed, random, rewritten

GELU = """g (float[1,4] x) => (float[1,4] y) { spare = Neg(x)
    h = MatMul(x, w) d = Div(h, root) e = Erf(d) a = Add(e, one) m = Mul(h, a) y = Mul(m, half) }"""


def annotated(*names, trains=False):
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5, "scale": 0.1}
    model = parsed(GELU, opset=20, w=random(4, 4), **{name: np.float32(each) for name, each in numbers.items()})
    for name in names:
        annotation = model.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    if trains:
        step = helper.make_node("Mul", ["spare", "scale"], ["loss"])
        model.training_info.add().algorithm.CopyFrom(
            helper.make_graph([step], "step", [], [onnx.ValueInfoProto(name="loss")])
        )
    return model


def names_in(model):
    return {*(name for node in model.graph.node for name in node.output), *(w.name for w in model.graph.initializer)}


@dataclass
class Remove(Pass):
    def run(self, graph, run):
        graph.remove(graph.nodes[0])
        return Outcome("")


def test_what_is_named_is_no_dead_code():
    assert graphkit.load(annotated()).remove_dead_code() == 2
    assert graphkit.load(annotated("spare")).remove_dead_code() == 0
    assert graphkit.load(annotated(trains=True)).copy().remove_dead_code() == 0


@pytest.mark.parametrize("rewrite", [Fuse(), DynamicBatch(), Schedule(), ConvertPrecision("float16")], ids=type)
def test_passes_keep_what_is_named(rewrite):
    result, _ = rewritten(annotated("e", trains=True), rewrite, Verify())
    assert {"e", "scale", "spare"} <= names_in(result)
    assert len(result.training_info) == len(result.graph.quantization_annotation) == 1


def test_a_part_keeps_only_its_own_annotations():
    model = annotated("h", "e", "m", trains=True)
    result, run = rewritten(model, Extract(inputs=("d",), outputs=("a",)), Verify())
    assert [each.tensor_name for each in result.graph.quantization_annotation] == ["e"]
    assert names_in(result) == {"e", "a", "one", "scale"} and not result.training_info
    assert "'h' and 1 more dropped" in run.steps[0].notes[-1]
    assert len(model.graph.quantization_annotation) == 3 and model.training_info


def test_a_pass_may_not_remove_what_training_needs():
    with pytest.raises(ModelError, match="'spare' is gone"):
        rewritten(annotated(trains=True), Remove())


def test_a_scale_that_no_node_reads_survives_another_library(tmp_path):
    pytest.importorskip("onnx_graphsurgeon")
    (tmp_path / "mine.py").write_text("def clean(graph): graph.cleanup()")
    result, _ = rewritten(annotated("e"), Surgeon(f"{tmp_path / 'mine.py'}:clean"))
    assert len(result.graph.quantization_annotation) == 1 and "scale" in names_in(result)
    assert "spare" not in names_in(result)
