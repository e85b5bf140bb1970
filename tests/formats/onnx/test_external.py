import numpy as np
import onnx
import pytest
from onnx import TensorProto

import graphkit
from tests.helpers import parsed, random, run_onnx

WEIGHT = random(4, 3)


def write_model(path, location, shape=(4, 3)):
    model = parsed(f"g (float[1,{shape[0]}] x) => (float[1,{shape[1]}] y) {{ y = MatMul(x, w) }}")
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=shape)
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=str(location))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def assert_saves_whole(path, out):
    graphkit.save(graphkit.load(path), out)
    x = random(1, 4)
    np.testing.assert_allclose(run_onnx(out, {"x": x})[0], x @ WEIGHT, atol=1e-5)


def test_an_absent_file_is_costed_but_not_written(tmp_path):
    path = write_model(tmp_path / "m.onnx", "gone.bin", (32768, 32768))
    report = graphkit.analyze(path)
    assert (report.status, report.total(), report.total(metric="params")) == ("exact", 2**30, 2**30)
    with pytest.raises(graphkit.GraphkitError, match=r"gone\.bin is missing"):
        graphkit.save(graphkit.load(path), tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == [path]


def test_a_short_file_is_refused(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes()[:-1])
    with pytest.raises(graphkit.GraphkitError, match="too short: it has 47 bytes"):
        graphkit.load(write_model(tmp_path / "m.onnx", "w.bin"))


@pytest.mark.parametrize("way_out", ["../w.bin", "sub/../../w.bin", "absolute", "link", "linked/w.bin", ""])
def test_data_outside_the_folder_is_refused(tmp_path, way_out):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    path = write_model(tmp_path / "model" / "m.onnx", tmp_path / "w.bin" if way_out == "absolute" else way_out)
    (path.parent / "link").symlink_to(tmp_path / "w.bin")
    (path.parent / "linked").symlink_to(tmp_path)
    with pytest.raises(graphkit.GraphkitError, match="outside the model's folder"):
        graphkit.load(path)


def test_data_in_a_subfolder(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w.bin").write_bytes(WEIGHT.tobytes())
    assert_saves_whole(write_model(tmp_path / "m.onnx", "sub/w.bin"), tmp_path / "elsewhere" / "out.onnx")


def test_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    write_model(blobs / "1111", "model.onnx_data")
    (blobs / "2222").write_bytes(WEIGHT.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1111")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2222")
    assert_saves_whole(snapshot / "model.onnx", tmp_path / "out.onnx")


def test_a_file_for_each_of_many_tensors(tmp_path):
    weights = {f"w{index}": np.full(2, index, np.float32) for index in range(300)}
    model = parsed(f"g (float[2] x) => (float[2] y) {{ y = Sum(x, {', '.join(weights)}) }}", **weights)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)
    graphkit.save(graphkit.load(tmp_path / "m.onnx"), tmp_path / "out.onnx")
    assert run_onnx(tmp_path / "out.onnx", {"x": np.zeros(2, np.float32)})[0].tolist() == [sum(range(300))] * 2


@pytest.mark.parametrize("location", ["loop", "x" * 300])
def test_a_location_that_cannot_be_followed(tmp_path, location):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(graphkit.GraphkitError, match=location):
        graphkit.save(graphkit.load(write_model(tmp_path / "m.onnx", location)), tmp_path / "out.onnx")


def test_writing_over_a_model_in_a_cache_leaves_the_blobs_alone(tmp_path):
    blobs, snapshot, weight = tmp_path / "blobs", tmp_path / "snapshot", random(64, 64)
    write_model(blobs / "1111", "m.onnx.data", weight.shape)
    (blobs / "2222").write_bytes(weight.tobytes())
    before = {path: path.read_bytes() for path in blobs.iterdir()}
    snapshot.mkdir()
    (snapshot / "m.onnx").symlink_to("../blobs/1111")
    (snapshot / "m.onnx.data").symlink_to("../blobs/2222")
    graphkit.save(graphkit.load(snapshot / "m.onnx"), blobs / ".." / "snapshot" / "m.onnx", external_data=True)
    assert {path: path.read_bytes() for path in blobs.iterdir()} == before
    assert sorted(path.name for path in snapshot.iterdir()) == ["m.onnx", "m.onnx.data"]
    x = random(1, 64)
    np.testing.assert_allclose(run_onnx(snapshot / "m.onnx", {"x": x})[0], x @ weight, atol=1e-4)


def test_a_length_of_zero_stands_for_the_whole_tensor(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    model = onnx.load(write_model(tmp_path / "m.onnx", "w.bin"), load_external_data=False)
    model.graph.initializer[0].external_data.add(key="length", value="0")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert_saves_whole(tmp_path / "m.onnx", tmp_path / "out.onnx")


@pytest.mark.parametrize("is_constant", [False, True])
def test_what_the_runtime_reads_while_loading_stays_in_the_model(tmp_path, is_constant):
    parts, ones, x = ", ".join(f"p{index}" for index in range(512)), np.ones(512, np.int64), random(1024)
    split = f"sizes = Constant<value=int64[512] {{{', '.join('2' * 512)}}}>()" if is_constant else ""
    text = f"g (float[1024] x) => (float[2] p511) {{ {split} t = Sum(x, w, sparse) {parts} = Split(t, sizes) }}"
    model = parsed(text, w=x, **({} if is_constant else {"sizes": 2 * ones}))
    values, indices = onnx.numpy_helper.from_array(x, "sparse"), onnx.numpy_helper.from_array(np.arange(1024))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1024]))
    graphkit.save(graphkit.load(model), tmp_path / "m.onnx", external_data=True)
    assert (tmp_path / "m.onnx.data").read_bytes() == x.tobytes()
    np.testing.assert_allclose(run_onnx(tmp_path / "m.onnx", {"x": x})[0], 3 * x[-2:], rtol=1e-6)


def test_a_weight_file_needs_a_name_that_is_text(tmp_path):
    graph = graphkit.load(parsed("g (float[1024] x) => (y) { y = Add(x, w) }", w=random(1024)))
    with pytest.raises(graphkit.GraphkitError, match="not UTF-8"):
        graphkit.save(graph, tmp_path / "m\udcff.onnx", external_data=True)
    assert list(tmp_path.iterdir()) == []
