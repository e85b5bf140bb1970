"""Models that are given by name."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.errors import GraphkitError, GraphkitWarning, ModelError, UsageError

torch = pytest.importorskip("torch")

MINE = """
import torch

def build(width=8, bias=True):
    from neighbour import INPUTS
    print("building")
    return torch.nn.Sequential(torch.nn.Linear(INPUTS, width, bias=bias), torch.nn.Dropout())

def reads_while_building():
    return torch.nn.Linear(4, int(torch.tensor([3.0]).sum().item()))

def loaded():
    model = torch.nn.Linear(4, 1, bias=False)
    model.load_state_dict({"weight": torch.ones(1, 4)})
    return model

class Branching(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y if y.abs().sum() >= 0 else -y

ready = torch.nn.Linear(4, 2)
"""
LLAMA = {
    "model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "bfloat16", "vocab_size": 50,
    "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4,
}  # fmt: skip
LLAMA_PARAMS = 2 * 50 * 32 + 2 * (32 * (4 * 32 + 3 * 48) + 2 * 32) + 32


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "neighbour.py").write_text("INPUTS = 4")
    (tmp_path / "tiny").mkdir()
    write_config(tmp_path, LLAMA)
    return tmp_path


def write_config(folder, fields):
    (folder / "tiny" / "config.json").write_text(json.dumps(fields))


def run(*arguments):
    return CliRunner().invoke(app, list(arguments))


def test_a_python_name_takes_arguments():
    result = run(
        "cost", "./mine.py:build", "--shape", "2x4", "--arg", "width=5", "--arg", "bias=false", "--format=json"
    )
    totals = json.loads(result.stdout)["totals"]
    assert (totals["macs"], totals["flops"], totals["params"]) == (40, 80, 20)  # in eval mode, dropout is free
    huge = {"in_features": 10**6, "out_features": 10**6}
    assert graphkit.analyze("torch.nn:Linear", arguments=huge, shapes=(1, 10**6)).total() == 10**12
    assert graphkit.analyze("mine.py:ready", shapes=(1, 4)).total() == 8


def test_what_fails_on_the_meta_device_is_built_on_the_cpu():
    assert graphkit.analyze("mine.py:reads_while_building", shapes=(1, 4)).total() == 12
    with pytest.warns(GraphkitWarning, match="random weights"):
        arguments = {"in_features": 4, "out_features": 5}
        assert graphkit.analyze("mine.py:Branching", torch.ones(1, 4), arguments=arguments).total() == 20


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py:biuld", "Did you mean 'build'"),
        ("mine.py:Branching", "missing 2 required"),
        ("mine.py", "as mine.py:NAME"),
        ("other.py:build", "cannot read other.py"),
        ("no_such_package.models:net", "no Python module 'no_such_package'"),
        ("builtins:dict", "returns a dict"),
        ("hf:a/b/c", "names no repository"),
    ],
)
def test_a_wrong_name_gets_its_cause(name, message):
    with pytest.raises(GraphkitError, match=message):
        graphkit.analyze(name, shapes=(1, 4))


def test_an_existing_file_wins(folder):
    (folder / "mine.py:build").write_bytes(b"GGUF")
    with pytest.raises(ModelError, match="is a GGUF model"):
        graphkit.analyze("mine.py:build")


def test_writing_onnx_says_when_the_weights_are_random(folder):
    runtime = pytest.importorskip("onnxruntime")
    result = run("run", "simplify", "mine.py:build", "--shape", "1x4", "-o", "{stem}.onnx")
    assert "build was built with random weights" in result.stderr and (folder / "build.onnx").exists()
    result = run("convert", "mine.py:loaded", "--shape", "1x4", "-o", "sum.onnx")
    assert "random" not in result.stderr
    assert runtime.InferenceSession("sum.onnx").run(None, {"input": np.ones((1, 4), np.float32)})[0] == 4


def test_a_config_brings_its_inputs_and_its_dtype():
    pytest.importorskip("transformers")
    report = graphkit.analyze("tiny/")
    assert (report.costs.name, report.total("lm_head")) == ("tiny", 128 * 32 * 50)
    assert (report.total(metric="params"), report.total(metric="state_bytes")) == (LLAMA_PARAMS, 2 * 2 * 128 * 32 * 2)
    report = graphkit.analyze("tiny/config.json", shapes="3x7", arguments={"num_hidden_layers": 1, "dtype": "float32"})
    assert report.total(metric="state_bytes") == 2 * 3 * 7 * 32 * 4
    with pytest.raises(UsageError, match="Did you mean 'hidden_size'"):
        graphkit.analyze("tiny", arguments={"hiden_size": 8})


@pytest.mark.parametrize(
    ("fields", "inputs"),
    [
        ({"model_type": "vit", "image_size": 32, "num_hidden_layers": 1}, {"pixel_values": (1, 3, 32, 32)}),
        ({"model_type": "t5", "num_layers": 1}, {"input_ids": (1, 128), "decoder_input_ids": (1, 128)}),
        (
            {"model_type": "whisper", "encoder_layers": 1, "decoder_layers": 1},
            {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 128)},
        ),
    ],
)
def test_usual_inputs(folder, fields, inputs):
    pytest.importorskip("transformers")
    write_config(folder, fields)
    costs = graphkit.analyze("tiny").costs
    assert {name: costs.tensors[name].shape for name in costs.inputs} == inputs


def test_remote_code_is_never_run(folder):
    pytest.importorskip("transformers")
    (folder / "tiny" / "remote.py").write_text("open('ran', 'w')")
    remote = {"auto_map": {"AutoConfig": "remote.Config", "AutoModelForCausalLM": "remote.Model"}}
    write_config(folder, LLAMA | remote | {"_attn_implementation": "someone/kernel"})
    assert graphkit.analyze("tiny").total(metric="params") == LLAMA_PARAMS
    write_config(folder, remote | {"model_type": "homemade"})
    with pytest.raises(ModelError, match="never runs a repository's remote code"):
        graphkit.analyze("tiny")
    assert not (folder / "ran").exists()


def test_the_hub_is_asked_for_the_config_only(folder, monkeypatch):
    pytest.importorskip("transformers")
    asked = []

    def download(repository, file, revision):
        asked.append((repository, file, revision))
        return folder / "tiny" / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert graphkit.analyze("hf:Org/tiny-1.5@v2").total(metric="params") == LLAMA_PARAMS
    assert asked == [("Org/tiny-1.5", "config.json", "v2")]


@pytest.mark.parametrize(
    ("failure", "message"),
    [("GatedRepoError", "is gated"), ("RepositoryNotFoundError", "not found"), ("LocalEntryNotFoundError", "network")],
)
def test_each_failure_of_the_hub_has_its_message(monkeypatch, failure, message):
    pytest.importorskip("transformers")
    kind = getattr(pytest.importorskip("huggingface_hub.errors"), failure)

    def download(*_, **__):
        raise kind.__new__(kind)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(ModelError, match=message):
        graphkit.analyze("hf:Org/name")


def test_without_transformers_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("graphkit.formats.torch.extras.find_spec", lambda name: None if name == "transformers" else 1)
    with pytest.raises(GraphkitError, match=r"\.\[transformers\]"):
        graphkit.analyze("tiny")


def test_a_folder_converts_with_its_saved_weights(folder):
    runtime, transformers = pytest.importorskip("onnxruntime"), pytest.importorskip("transformers")
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA | {"num_hidden_layers": 0})).eval()
    model.save_pretrained("saved")
    result = run("convert", "saved", "--shape", "batch,seq", "-o", "saved.onnx")
    assert result.exit_code == 0 and "random" not in result.stderr
    tokens = torch.arange(15).reshape(3, 5)
    (logits,) = runtime.InferenceSession("saved.onnx").run(None, {"input_ids": tokens.numpy()})
    np.testing.assert_allclose(logits, model(tokens).logits.detach(), atol=1e-5)


def test_weights_that_cannot_fit_are_not_built():
    pytest.importorskip("transformers")
    with pytest.raises(ModelError, match="more than this machine's memory"):
        graphkit.load("tiny", arguments={"vocab_size": 10**13}, export=True)


def test_an_option_is_named_as_its_caller_spells_it(folder):
    (folder / "m.onnxtxt").write_text('<ir_version: 9, opset_import: ["" : 18]> g (float[2] x) => (y) { y = Neg(x) }')
    assert "--dtype is for PyTorch models" in run("cost", "m.onnxtxt", "--dtype", "int64").stderr
    with pytest.raises(UsageError, match=r"^dtypes= is for PyTorch models.* with shapes=$"):
        graphkit.analyze("m.onnxtxt", dtypes={"x": "int64"})
    with pytest.raises(UsageError, match=r"^threads= and provider= .* Add measure=True$"):
        graphkit.analyze("m.onnxtxt", threads=2)
    (folder / "m.onnxtxt").write_text('<ir_version: 9, opset_import: ["" : 18]> g (float[] x) => (y) { y = Neg(x) }')
    assert "with --shape" in " ".join(run("cost", "m.onnxtxt").stdout.split())
    assert "with shapes=" in " ".join(str(graphkit.analyze("m.onnxtxt")).split())


@pytest.mark.parametrize("head", ["BlipForConditionalGeneration", "BlipForQuestionAnswering", "ViltModel"])
def test_a_model_that_needs_text_and_an_image_gets_both(folder, head):
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, head)
    part = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 16}
    fields = {"text_config": part, "vision_config": part} if kind.config_class.sub_configs else part
    kind.config_class(**fields, architectures=[head]).save_pretrained("both")
    assert {"input_ids", "pixel_values"} <= {each.name for each in graphkit.load("both").inputs}
