import random as stdlib_random

import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper

import graphkit
from graphkit.formats.onnx import wire
from graphkit.ir.storage import WeightFile
from tests.helpers import parsed, random

GOOD = parsed(
    """g (float[N,2,8,8] x) => (float[N,40] y) {
        c = Conv <pads = [1,1,1,1], strides = [2,2]> (x, k)
        s = Shape <end = 1> (c)
        rest = Constant <value = int64[1] {-1}> ()
        t = Concat <axis = 0> (s, rest)
        f = Reshape(c, t)
        y = Gemm <transB = 1> (f, w)
    }""",
    k=random(2, 2, 3, 3),
    w=random(40, 32),
).SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (GOOD[: len(GOOD) // 2], "truncated"),
        (GOOD[:-6], "truncated"),
        (GOOD[:2], "holds no graph"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html><body>Sign in</body></html>", "web page"),
        (b"\x14\0\0\0ORTM" + bytes(40), "ORT format"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
        (b"\x10\0\0\0\0\0\0\0" + b'{"w": {}}       ', "safetensors"),
        (b"Entry not found", "ONNX"),
        (bytes(range(256)) * 4, "no ONNX model"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_files_that_are_no_model(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(graphkit.GraphkitError, match=rf"m\.onnx.*{cause}"):
        graphkit.analyze(tmp_path / "m.onnx")


def test_a_folder_and_a_missing_file(tmp_path):
    (tmp_path / "inside.onnx").write_bytes(GOOD)
    with pytest.raises(graphkit.GraphkitError, match=r"is a folder.*inside\.onnx"):
        graphkit.analyze(tmp_path)
    with pytest.raises(graphkit.GraphkitError, match="does not exist"):
        graphkit.analyze(tmp_path / "other.onnx")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle: 'a' -> 'y' -> 'a'"),
        ("y = Neg(y)", "cycle"),
        ("y = Add(x, xx)", "'xx', which nothing produces"),
        ("z = Neg(x)", "outputs include the tensor 'y'"),
        ("y = Neg(x) y = Abs(x)", "'y' comes from both"),
        ("y = MatMul(x)", "has 1 inputs, but takes 2"),
        ("y, z = Relu(x)", "has 2 outputs, but gives 1"),
        ('y = Softmax <axis = "last"> (x)', "'axis' as STRING, but takes INT"),
        ("y = Concat(x, x)", "lacks the required attribute 'axis'"),
    ],
)
def test_broken_graphs(body, cause):
    with pytest.raises(graphkit.GraphkitError, match=cause):
        graphkit.analyze(parsed(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def functions_calling(calls):
    texts = [
        f'<domain: "f", opset_import: ["": 18, "f": 1]> {name} (p) => (q) {{ {body} }}' for name, body in calls.items()
    ]
    return parsed("g (float[2] x) => (float[2] y) { y = f.F0(x) }\n" + "\n".join(texts), domains={"f": 1})


def test_a_recursive_function():
    with pytest.raises(graphkit.GraphkitError, match=r"recursive \(F\d -> F\d -> F\d\)"):
        graphkit.load(functions_calling({"F0": "q = f.F1(p)", "F1": "q = f.F0(p)"}))


def test_functions_that_unfold_beyond_measure():
    calls = {f"F{n}": f"h = f.F{n + 1}(p) q = f.F{n + 1}(h)" for n in range(40)} | {"F40": "q = Neg(p)"}
    with pytest.raises(graphkit.GraphkitError, match="unfold to"):
        graphkit.load(functions_calling(calls))


@pytest.mark.parametrize("depth", [31, 200])
def test_subgraphs_nested_too_deep(tmp_path, depth):
    model = parsed("g (bool c) => (bool y) { y = Not(c) }")
    graph = model.graph
    for _ in range(depth):
        graph.node[0].op_type = "If"
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.node.append(helper.make_node("Not", ["c"], ["y"]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(graphkit.GraphkitError, match="nest"):
        graphkit.load(tmp_path / "m.onnx")


def mutated(rng):
    data = bytearray(GOOD)
    for _ in range(rng.randint(1, 3)):
        position = rng.choice([rng.randrange(520), len(data) - 1 - rng.randrange(90)])  # around the weight
        data[position : position + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1, 2]))
    return bytes(data)


def test_fuzzed_files_skim_as_protobuf_parses_them(tmp_path):
    rng, path, parsed_alike = stdlib_random.Random(0), tmp_path / "m.onnx", 0
    for _ in range(600):
        path.write_bytes(data := mutated(rng))
        try:
            pieces, _ = wire.restored(wire.skim(file := WeightFile(path), len(data)))
            expected = onnx.ModelProto.FromString(data)
        except (wire.WireError, DecodeError):
            continue
        assert all(isinstance(piece, bytes) or piece.file is file for piece in pieces)
        assert onnx.ModelProto.FromString(b"".join(p if isinstance(p, bytes) else p.read() for p in pieces)) == expected
        parsed_alike += 1
    assert parsed_alike > 50


def test_fuzzed_files_run_or_are_refused(tmp_path):
    rng, path, outcomes = stdlib_random.Random(1), tmp_path / "m.onnx", set()
    for _ in range(800):
        path.write_bytes(mutated(rng))
        try:
            graph = graphkit.load(path)
            outcomes.add(graphkit.Pipeline.from_yaml("profile").run(graph).after.to_dict()["status"])
            graphkit.save(graph, tmp_path / "out.onnx")
        except graphkit.GraphkitError:
            outcomes.add("refused")
    assert outcomes >= {"refused", "symbolic", "incomplete"}


@pytest.mark.parametrize(
    ("size", "content"),
    [
        (4, {"raw_data": bytes(12)}),
        (4, {"float_data": [1] * 5}),
        (4000, {"raw_data": bytes(8000)}),
        (4000, {"float_data": [1] * 3999}),
    ],
)
def test_a_tensor_whose_bytes_do_not_fit_its_shape(tmp_path, size, content):
    model = parsed("g (float[1] x) => (float[?] y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[size], **content)
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(graphkit.GraphkitError, match=rf"'w' holds .* float32\[{size}\]"):
        graphkit.load(tmp_path / "m.onnx")


def test_a_sparse_tensor_with_an_index_outside_it():
    model = parsed("g () => (float[4] y) { y = Neg(w) }")
    values, indices = onnx.numpy_helper.from_array(random(1), "w"), helper.make_tensor("i", 7, [1], [9])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    with pytest.raises(graphkit.GraphkitError, match="'w' has wrong indices"):
        graphkit.Pipeline.from_yaml("profile").run(graphkit.load(model))


@pytest.mark.parametrize("name", [b"inner", b"Neg"])
def test_a_name_in_a_function_that_is_not_text(name):
    data = functions_calling({"F0": "[inner] q = Neg(p)"}).SerializeToString()
    with pytest.raises(graphkit.GraphkitError, match="not UTF-8"):
        graphkit.load(onnx.ModelProto.FromString(data.replace(name, b"\xff" + name[1:])))


def test_metadata_that_is_not_utf_8_is_kept(tmp_path):
    model = onnx.ModelProto.FromString(GOOD)
    model.metadata_props.add(key="author", value="Ren?e")
    model.graph.node[0].metadata_props.add(key="Ren?e", value="note")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"Ren?e", b"Ren\xe9e"))
    graph = graphkit.load(tmp_path / "m.onnx")
    graphkit.Pipeline.from_yaml("profile").run(graph)
    graphkit.save(graph, tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes().count(b"Ren\xe9e") == 2


def test_an_opset_version_that_makes_no_sense():
    with pytest.raises(graphkit.GraphkitError, match="opset versions"):
        graphkit.load(parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }", opset=2**40))
