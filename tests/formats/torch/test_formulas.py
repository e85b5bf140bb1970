"""Formulas from a live module. The truth is a plain recording at each size."""

import json
import pickle

import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.errors import GraphkitWarning, ModelError, UsageError

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

IMAGES = "batch,3,height,width"
TOKENS = {"input_ids": "batch,seq", "attention_mask": "batch,seq"}
TEXT = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}


def vision(name, *args, **kwargs):
    return lambda: getattr(pytest.importorskip("torchvision").models, name)(*args, **kwargs)


def language(family, **fields):
    def build():
        transformers = pytest.importorskip("transformers")
        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **TEXT, **fields))

    return build


def sides(*points):
    return [dict(zip(("batch", "height", "width"), point, strict=True)) for point in points]


LENGTHS = [{"batch": 1, "seq": 2}, {"batch": 3, "seq": 300}]
MODELS = {
    "resnet": (vision("resnet18"), IMAGES, sides((1, 224, 224), (3, 97, 450)), []),
    "vit": (
        vision("VisionTransformer", 32, 8, 1, 2, 16, 24),
        IMAGES,
        sides((5, 32, 32)),
        ["height == 32", "width == 32"],
    ),
    "bert": (language("bert"), TOKENS, LENGTHS, ["seq >= 2", "seq <= 512"]),
    "llama": (language("llama", num_key_value_heads=2), TOKENS, LENGTHS, ["seq >= 2"]),
    "mixtral": (language("mixtral", num_key_value_heads=2), TOKENS, LENGTHS, ["seq >= 2"]),
    "lstm": (lambda: nn.LSTM(8, 16, 2, bidirectional=True), "seq,batch,8", [*LENGTHS, {"batch": 1, "seq": 1}], []),
}


@pytest.mark.parametrize("name", MODELS)
def test_formulas_equal_plain_recordings(name):
    build, shapes, points, conditions = MODELS[name]
    with torch.device("meta"):
        model = build().eval()
    graph = graphkit.load(model, shapes=shapes)
    report = graphkit.analyze(graph)
    assert (report.status, report.conditions) == ("symbolic", conditions)
    for point in points:
        plain = graphkit.analyze(model, shapes=shapes, dims=point)
        assert graphkit.analyze(graph, dims=point).costs.totals == plain.costs.totals
        assert report.total(metric="flops").at(**point) == plain.total(metric="flops")


def test_swin_pads_to_its_windows():
    model = vision("SwinTransformer", [4, 4], 8, [2], [1], [7, 7])().eval()
    with pytest.warns(GraphkitWarning, match="formulas for bytes are approximate"):
        report = graphkit.analyze(model, shapes=IMAGES)
    assert report.conditions == ["height >= 32", "width >= 32"]  # a smaller image fits one window, and is not shifted
    for point in sides((1, 32, 224), (3, 150, 97)):
        plain = graphkit.analyze(model, shapes=IMAGES, dims=point)
        for metric in ("macs", "flops"):
            assert report.total(metric=metric).at(**point) == plain.total(metric=metric)


class Windowed(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        return self.fc(x if x.shape[1] <= 100 else x[:, -100:])


def test_a_branch_on_a_size_is_stated_and_enforced():
    graph = graphkit.load(Windowed(), shapes="batch,seq,4")
    report = pickle.loads(pickle.dumps(graphkit.analyze(graph)))
    assert (report.total(), report.conditions) == ("16*batch*seq", ["seq <= 100"])
    assert report.to_dict()["conditions"] == ["seq <= 100"] and "hold where seq <= 100" in str(report)
    assert graphkit.analyze(graph, dims={"seq": "2*half"}).conditions == ["2*half <= 100"]
    assert "hold where seq <= 100" in str(report.diff(report))
    idle = graphkit.analyze(lambda x: x if x.shape[0] < 50 else -x, shapes="n,2")
    assert not idle.check_budget(flops=1) and not idle.diff(idle).check_budget(flops="+5%")
    assert "only for some sizes" in str(idle.check_budget(flops=1)) and idle.check_budget(params=1)
    assert graphkit.analyze(graph, dims={"seq": 100}).conditions == []
    for outside in (
        lambda: graphkit.analyze(graph, dims={"seq": 101}),
        lambda: graphkit.analyze(graph.copy(), shapes=(1, 101, 4)),
        lambda: (2 * report.total("fc")).at(batch=1).at(seq=101),
    ):
        with pytest.raises(UsageError, match="hold only where seq <= 100, and not at seq=101"):
            outside()
    assert graphkit.analyze(Windowed(), shapes="batch,seq,4", dims={"seq": 101}).total() == "1600*batch"
    assert graphkit.analyze(Windowed(), torch.ones(1, 500, 4), shapes="batch,seq,4").conditions == ["seq >= 101"]


@pytest.mark.parametrize(
    ("function", "conditions"),
    [
        (lambda x: -x if x.shape[0] % 8 == 0 else x, ["n % 8 == 0"]),
        (lambda x: -x if x.shape[0] == 70_001 else x, ["n != 70001"]),
        (lambda x: x.view(-1, 4, 2).sum(0), ["n % 4 == 0"]),
        (lambda x: [row * 2 for row in x], ["n == 16"]),
        (lambda x: torch.ones(int(x.ge(0).sum())).exp(), ["n == 16"]),
        (lambda x: x.nonzero().exp(), ["n == 16"]),
        (lambda x: F.group_norm(torch.lstm_cell(x, (x, x), torch.ones(8, 2), torch.ones(8, 2))[0][..., None], 1), []),
        (lambda x: x.exp().unsqueeze_(0).sum(1), []),
    ],
    ids=["remainder", "one size", "view", "loop", "size from data", "shape from data", "any batch", "in place"],
)
@pytest.mark.filterwarnings("ignore:.*made up")
def test_every_use_of_a_size_leaves_its_condition(function, conditions):
    assert graphkit.analyze(function, torch.ones(16, 2), shapes="n,2").conditions == conditions


def test_a_branch_that_symbolic_sizes_hide_is_caught():
    with pytest.raises(ModelError, match="has no formula"):
        graphkit.analyze(lambda x: x.exp() if type(x.shape[0]) is int else x, shapes="n,2")


def test_a_run_with_named_sizes_leaves_the_model_as_it_was():
    model = nn.BatchNorm1d(4)
    assert graphkit.analyze(model, shapes="batch,4").status == "symbolic"
    assert not model.running_mean.any() and model.num_batches_tracked == 0


def test_a_config_takes_named_sizes(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **TEXT}))
    result = CliRunner().invoke(app, ["cost", str(tmp_path), "--shape", "input_ids=batch,seq", "--format", "json"])
    report = json.loads(result.stdout)
    assert (report["totals"]["state_bytes"], report["conditions"]) == ("256*batch*seq", ["seq >= 2"])


def test_a_copy_that_a_size_of_one_saves_gets_a_warning():
    with pytest.warns(GraphkitWarning, match="fewer copies at rows=1, columns=1"):
        graphkit.analyze(lambda x: x.transpose(0, 1).contiguous() + 1, shapes="rows,columns")
