import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from tests.helpers import cli, parsed, random, run_onnx

ROOT_PIPELINE = Path(__file__).parents[2] / "passes.yaml"
TEXT = """g (float[N,2,2] "in:0") => (float[N,3] y) {
    s = Shape <end = 1> ("in:0") t = Concat <axis = 0> (s, rest) r = Reshape("in:0", t) [fc] y = Gemm(r, w, b) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed(TEXT, rest=np.array([-1]), w=random(4, 3), b=random(3)), "my model.onnx")
    onnx.save(parsed("g (float[2] x) => (float[2] y) { y = Mystery(x) }"), "odd.onnx")
    return tmp_path


def graphkit_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize("shape", ["5x2x2", "in:0=5,2,2", "in:0:5,2,2", "in:0=[5, 2, 2]"])
def test_the_main_job(shape):
    result = graphkit_command("run", ROOT_PIPELINE, "my model.onnx", "--shape", shape)
    assert result.exit_code == 0, result.output
    assert all(word in result.stdout for word in ("fold_constants", "4 -> 2", "as read", "as written", "60"))
    onnx.checker.check_model("my model.costs.onnx", full_check=True)
    x = random(5, 2, 2)
    expected = x.reshape(5, 4) @ random(4, 3) + random(3)
    np.testing.assert_allclose(run_onnx("my model.costs.onnx", {"in:0": x})[0], expected, atol=1e-5)
    assert json.loads(Path("my model.costs.json").read_text())["totals"]["macs"] == 60
    assert Path("my model.costs.dot").read_text().startswith("digraph")


def test_the_default_output(folder):
    assert graphkit_command("run", "profile", "my model.onnx").exit_code == 0
    assert [path.name for path in folder.glob("*.costs.*")] == ["my model.costs.onnx"]


def test_an_incomplete_count_says_so_and_strict_exits_with_3():
    lenient = graphkit_command("run", "profile", "odd.onnx")
    assert lenient.exit_code == 0
    assert all(words in lenient.output for words in ("at least", "Mystery", "--ops"))
    assert graphkit_command("run", "profile", "odd.onnx", "--strict").exit_code == 3


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["profile", "absent.onnx"], 1, "does not exist"),
        (["absent.yaml", "my model.onnx"], 2, "graphkit init"),
        (["profile", "my model.onnx", "--dim", "M=2"], 2, "Did you mean 'N'"),
        (["profile", "my model.onnx", "--dim", "2"], 2, "NAME=VALUE"),
        (["profile", "my model.onnx", "--shape", "1x2x3"], 1, "Gemm node 'fc'"),
        (["profile", "my model.onnx", "--inputs", "odd.onnx"], 2, "np.savez"),
        (["profile", "my model.onnx", "-o", "out.onx"], 2, "Did you mean '.onnx'"),
        (["profile", "my model.onnx", "-o", "out"], 2, "no extension"),
        (["profile", "my model.onnx", "-o", "{name}.json"], 2, "Did you mean '{stem}'"),
        (["profile", "my model.onnx", "-o", "odd.onnx/out.json"], 1, "odd.onnx is no folder"),
        (["profile", "my model.onnx", "-o", "x" * 2000 + ".json"], 1, "x ... x"),
        (["my model.onnx", ROOT_PIPELINE], 2, "The pipeline comes first"),
    ],
)
def test_a_failure_is_short_and_changes_nothing(folder, arguments, status, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = graphkit_command("run", "-o", "odd.onnx", *arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert cause in result.stderr and len(result.stderr.splitlines()) <= 3
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_traceback_only_with_debug():
    assert isinstance(graphkit_command("run", "profile", "absent.onnx", "--debug").exception, graphkit.GraphkitError)


def test_the_same_bytes_on_every_run(folder):
    for seed in "12":
        outputs = [f"-o{seed}.{suffix}" for suffix in ("onnx", "json", "dot")]
        assert cli("run", "portable", "my model.onnx", *outputs, env={"PYTHONHASHSEED": seed}).returncode == 0
    assert all(path.read_bytes() == path.with_stem("2").read_bytes() for path in folder.glob("1.*"))


def test_init_writes_the_root_pipeline_and_keeps_an_existing_one():
    assert graphkit_command("init").exit_code == 0
    assert Path("passes.yaml").read_text() == ROOT_PIPELINE.read_text()
    Path("passes.yaml").write_text("mine")
    assert (graphkit_command("init").exit_code, Path("passes.yaml").read_text()) == (1, "mine")


def test_passes_and_version():
    listing = graphkit_command("passes").stdout
    assert all(word in listing for word in ("fold_constants", "max_bytes", "verify", "rtol", "portable"))
    assert graphkit_command("--version").stdout == f"graphkit {graphkit.__version__}\n"


def test_an_output_in_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "home"))
    assert graphkit_command("run", "profile", "odd.onnx", "-o", "~/{stem}.json").exit_code == 0
    assert (folder / "home" / "odd.json").is_file()


def test_a_name_beyond_the_encoding_of_the_console():
    onnx.save(parsed('g (float[2] x) => (float[2] y) { ["é"] y = Mystery(x) }'), "odd.onnx")
    result = CliRunner(charset="ascii").invoke(app, ["run", "profile", "odd.onnx"])
    assert result.exit_code == 0 and r"\xe9" in result.stdout
