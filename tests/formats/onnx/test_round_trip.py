import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphkit
from graphkit.formats.onnx import writer
from tests.helpers import parsed, random, run_onnx


def matmul(weight):
    rows, columns = weight.shape
    return parsed(f"g (float[1,{rows}] x) => (float[1,{columns}] y) {{ y = MatMul(x, w) }}", w=weight)


def model_with_everything():
    model = parsed(
        """g (float[N,64] x, bool c) => (float[N,64] y) <float[N,64] a> {
            [first] a = local.Twice <gain = 2.0> (x)
            y = If(c) <then_branch = t () => (float[N,64] r) { r = MatMul(a, w) },
                       else_branch = e () => (float[N,64] r) { r = Identity(a) }>
        }
        <domain: "local", opset_import: ["": 18]>
        Twice <gain> (p) => (q) { k = Constant <value_float: float = @gain> () q = Mul(p, k) }""",
        domains={"local": 1},
        w=random(64, 64),
    )
    graph = model.graph
    graph.initializer.append(helper.make_tensor("typed", TensorProto.FLOAT, [2000], random(2000).tolist()))
    graph.initializer.append(helper.make_tensor("varints", TensorProto.INT64, [3000], list(range(-1500, 1500))))
    graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [2], [b"a" * 5000, b"b"]))
    indices = numpy_helper.from_array(np.arange(1500), "where")
    graph.sparse_initializer.append(
        helper.make_sparse_tensor(numpy_helper.from_array(random(1500), "sparse"), indices, [9000])
    )
    inner = graph.node[1].attribute[0].g
    inner.node.append(helper.make_node("Constant", [], ["big"], value=numpy_helper.from_array(random(40, 40))))
    for part in (model, graph, graph.node[0], graph.input[0], graph.initializer[0], model.functions[0], inner):
        part.doc_string = "a doc string"
        part.metadata_props.add(key="key", value="value")
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.quantization_annotation.add(tensor_name="a")
    model.training_info.add().algorithm.name = "step"
    graph.node[0].MergeFromString(b"\xf8\x07\x2a")  # a field that ONNX does not have yet
    return model


def test_nothing_is_lost(tmp_path):
    model = model_with_everything()
    onnx.save(model, tmp_path / "in.onnx")
    graphkit.save(graphkit.load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").SerializeToString() == model.SerializeToString()


def test_stored_tensors_read_back(tmp_path):
    onnx.save(model_with_everything(), tmp_path / "in.onnx")
    graph = graphkit.load(tmp_path / "in.onnx")
    stored = {value.name: value.tensor for value in graph.initializers}
    np.testing.assert_array_equal(stored["w"].array(), random(64, 64))
    np.testing.assert_array_equal(stored["typed"].array(), random(2000))
    np.testing.assert_array_equal(stored["varints"].array(), np.arange(-1500, 1500))
    np.testing.assert_array_equal(stored["sparse"].array(), np.pad(random(1500), (0, 7500)))
    assert len(graph.initializers) == 5


def test_a_model_proto_is_not_changed():
    model = model_with_everything()
    before = model.SerializeToString()
    graphkit.Pipeline.from_yaml("profile").run(graphkit.load(model, dims={"N": 3}))
    assert model.SerializeToString() == before


def test_weights_are_never_in_memory(tmp_path):
    onnx.save(matmul(np.ones((4096, 4096), np.float32)), tmp_path / "in.onnx")
    pipeline = graphkit.Pipeline.from_yaml("profile")
    pipeline.run(graphkit.load(matmul(random(2, 2))))  # so that imports are not measured
    tracemalloc.start()
    graph = graphkit.load(tmp_path / "in.onnx")
    pipeline.run(graph)
    graphkit.save(graph, tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096 * 4 / 8
    assert run_onnx(tmp_path / "out.onnx", {"x": np.ones((1, 4096), np.float32)})[0].min() == 4096


def test_past_the_limit_weights_go_to_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PROTOBUF_LIMIT", 12_000)
    model = model_with_everything()
    onnx.save(model, tmp_path / "in.onnx")
    graphkit.save(graphkit.load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 12_000 < (tmp_path / "out.onnx.data").stat().st_size
    for old, new in zip(model.graph.initializer, onnx.load(tmp_path / "out.onnx").graph.initializer, strict=True):
        np.testing.assert_array_equal(numpy_helper.to_array(old), numpy_helper.to_array(new))


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("stays_external", [False, True])
def test_writing_over_the_input_is_safe(tmp_path, is_external, stays_external):
    path, weight, x = tmp_path / "my modèle.onnx", random(64, 48), random(1, 64)
    onnx.save(matmul(weight), path, save_as_external_data=is_external, location=f"{path.name}.data")
    graph = graphkit.load(path)
    for _ in range(2):
        graphkit.save(graph, path, external_data=stays_external)
        np.testing.assert_allclose(run_onnx(path, {"x": x})[0], x @ weight, atol=1e-4)


def test_another_models_data_file_is_not_taken(tmp_path):
    weight, x = random(64, 48), random(1, 64)
    onnx.save(matmul(weight), tmp_path / "a.onnx", save_as_external_data=True, location="b.onnx.data")
    before = (tmp_path / "b.onnx.data").stat().st_ino
    graphkit.save(graphkit.load(tmp_path / "a.onnx"), tmp_path / "b.onnx", external_data=True)
    assert (tmp_path / "b.onnx.data").stat().st_ino == before
    np.testing.assert_allclose(run_onnx(tmp_path / "b.onnx", {"x": x})[0], x @ weight, atol=1e-4)


def test_a_file_that_changed_under_a_graph_is_noticed(tmp_path):
    onnx.save(matmul(random(64, 48)), tmp_path / "in.onnx")
    graph = graphkit.load(tmp_path / "in.onnx")
    onnx.save(matmul(random(64, 64)), tmp_path / "in.onnx")
    with pytest.raises(graphkit.GraphkitError, match="has changed"):
        graphkit.save(graph, tmp_path / "out.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


def test_unknown_groups_are_kept_and_not_looked_into(tmp_path):
    like_a_graph = b"\x3a\x88\x27" + b"\xff" * 5000
    group = b"\xa3\x06" + like_a_graph + b"\xab\x06\x08\x01\xac\x06" + b"\xa4\x06"  # field 100, with field 101 in it
    model = matmul(random(64, 48))
    for part in (model, model.graph, model.graph.initializer[0]):
        part.MergeFromString(group)
    (tmp_path / "in.onnx").write_bytes(group + model.SerializeToString())
    graphkit.save(graphkit.load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes().count(group) == 4
    x = random(1, 64)
    np.testing.assert_allclose(run_onnx(tmp_path / "out.onnx", {"x": x})[0], x @ random(64, 48), atol=1e-4)


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it lists the open files as Linux does")
@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_source_is_closed_before_it_is_replaced_and_its_graphs_still_work(tmp_path, monkeypatch, has_hard_links):
    path, weight, replace, replaced = tmp_path / "m.onnx", random(64, 48), Path.replace, []

    def replace_as_windows_does(source, target):
        assert not any(each.exists() and each.samefile(target) for each in Path("/proc/self/fd").iterdir())
        replaced.append(target.name)
        return replace(source, target)

    def refuse(*arguments):
        raise PermissionError

    onnx.save(matmul(weight), path, save_as_external_data=True, location="m.onnx.data")
    untouched, edited = graphkit.load(path), graphkit.load(path)
    edited.store(next(iter(edited.initializers)), -weight)
    monkeypatch.setattr(Path, "replace", replace_as_windows_does)
    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    graphkit.save(edited, path, external_data=True)
    assert sorted(replaced) == sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    np.testing.assert_array_equal(next(iter(untouched.initializers)).tensor.array(), weight)
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load(path).graph.initializer[0]), -weight)
