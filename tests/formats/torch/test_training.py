"""Training steps, against real ones on the CPU."""

import json
import pickle
from functools import partial

import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.errors import ModelError, UsageError
from tests.helpers import parsed

torch = pytest.importorskip("torch")
nn = torch.nn

from benchmarks.train_models import QUICK, Net, blocks, build, cnn, on_meta, recurrent  # noqa: E402
from benchmarks.train_truth import OPTIMIZERS, TOLERANCES, backward_macs, real_step  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:LSTM with projections", "ignore:None of the inputs", "ignore:A saved_tensors_hooks"
)
checkpoint = torch.utils.checkpoint.checkpoint
train = partial(graphkit.analyze, train=True)
MLP = "from torch import nn\ndef build(): return nn.Sequential(nn.Linear(8, 16), nn.Dropout(), nn.Linear(16, 4))"


def assert_agrees(report, truth):
    assert report.status == "exact"
    for metric, tolerance in TOLERANCES.items():
        assert report.total(metric=metric) == pytest.approx(truth[metric], rel=tolerance, abs=0), metric


def by_node(report, metric):
    return {node["path"]: node[metric] for node in report.to_dict()["nodes"] if node[metric]}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def mlp(tmp_path):
    (tmp_path / "mlp.py").write_text(MLP)
    return f"{tmp_path / 'mlp.py'}:build"


@pytest.mark.parametrize("name", QUICK)
def test_a_step_has_the_figures_of_a_real_one_also_on_meta(name):
    model, inputs = build(name)
    truth = real_step(model, inputs, "sgd")
    for each in (model, on_meta(model)):
        assert_agrees(train(each, kwargs=inputs, optimizer="sgd"), truth)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_peak_holds_the_optimizers_state_and_temporaries(optimizer):
    model, inputs = nn.Sequential(nn.Linear(64, 128, bias=False), nn.Linear(128, 256)), {"input": torch.ones(1, 64)}
    report, truth = train(on_meta(model), kwargs=inputs, optimizer=optimizer), real_step(model, inputs, optimizer)
    assert_agrees(report, truth)
    assert report.total(metric="training_peak_bytes") == pytest.approx(truth["training_peak_bytes"], abs=8)  # scalars


def test_a_sparse_gradient_keeps_its_entries_on_meta():
    model = Net(lambda net, x: net.table(x) * net.table(x + 6), table=nn.Embedding(400, 8, sparse=True))
    for each in (model, on_meta(model)):
        report = train(each, torch.arange(6), optimizer="sgd")
        assert report.total(metric="gradient_bytes") == 12 * (8 * 4 + 8)


@pytest.mark.parametrize(
    ("kind", "mode", "options", "freeze"),
    [
        (nn.LSTM, 2, {"num_layers": 2, "bidirectional": True}, ()),
        (nn.LSTM, 2, {"proj_size": 16, "bias": False}, ("weight_hh",)),
        (nn.GRU, 3, {"num_layers": 3}, ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")),
    ],
)
def test_cudnns_recurrent_kernel_has_the_macs_of_its_decomposition(kind, mode, options, freeze):
    def run(net, x):
        own, count = net.layers, len(net.layers.all_weights)
        hidden, cell = (x.new_zeros(count, x.size(1), size) for size in (own.proj_size or 40, 40))
        weights, sizes = list(own.parameters()), (mode, 40, own.proj_size, own.num_layers)
        states, settings = (hidden, cell if kind is nn.LSTM else None), (False, 0.0, True, own.bidirectional, [], None)
        return torch._cudnn_rnn(x, weights, len(weights) // count, x.new_empty(0), *states, *sizes, *settings)[0]

    def gradients(x, weights, stride, buffer, hidden, cell, *others):
        return *map(torch.empty_like, (x, hidden, hidden if cell is None else cell)), list(
            map(torch.empty_like, weights)
        )

    model, inputs = recurrent(kind, *freeze, **options)
    with torch.library._scoped_library("aten", "IMPL") as library:  # Only a GPU has this kernel.
        library.impl("_cudnn_rnn_backward", gradients, "Meta")
        report = train(Net(run, layers=on_meta(model)), inputs["input"])
    assert report.status == "exact" and report.total() == graphkit.analyze(model, kwargs=inputs).total()
    assert report.total(metric="backward_macs") == backward_macs(model, inputs)


@pytest.mark.parametrize("name", ["depthwise cnn", "encoder", "lstm", "reentrant checkpoint", "tied weights"])
def test_the_other_totals_stay_those_of_the_forward_pass(name):
    model, inputs = build(name)
    forward = graphkit.analyze(model, kwargs=inputs).costs.totals
    assert forward.items() <= train(model, kwargs=inputs).costs.totals.items()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_recomputation_lands_on_the_node_that_is_repeated(is_reentrant):
    model, inputs = blocks(partial(checkpoint, use_reentrant=is_reentrant))
    report, product = train(model, kwargs=inputs), 64 * 32 * 96
    repeated = {f"blocks.{block}.{layer}/linear": 3 * product for block in range(3) for layer in (0, 3)}
    assert by_node(report, "backward_macs") == {"stem/linear": 64 * 16 * 32, **repeated}
    kept = {f"blocks.{block}.0/linear": 64 * 32 * 4 for block in range(3)}
    assert by_node(report, "saved_bytes") == {"stem/linear": 64 * 16 * 4, **kept}


def test_a_checkpoint_does_not_repeat_its_last_product():
    model = Net(lambda net, x: checkpoint(lambda x: (x @ net.w).sin() @ net.w, x, use_reentrant=False))
    model.w = nn.Parameter(torch.ones(4, 4))
    assert by_node(train(model, torch.ones(2, 4)), "backward_macs") == {"matmul": 2 * 32, "matmul_1": 2 * 32}


def test_a_custom_function_has_its_own_backward_work():
    model, inputs = build("custom function")
    report = train(model, kwargs=inputs)
    assert by_node(report, "backward_macs")["matmul_1"] == 2 * 64 * 32 * 96
    assert by_node(report, "saved_bytes")["matmul_1"] == 64 * 32 * 4


def test_the_gradients_of_a_shared_weight_are_added_up():
    layer = nn.Linear(4, 4, bias=False)
    report = train(nn.Sequential(layer, layer), torch.ones(2, 4))
    assert report.total(metric="backward_flops") == 2 * 3 * 32 + 16
    assert (report.total(metric="trainable_params"), report.total(metric="gradient_bytes")) == (16, 64)


@pytest.mark.parametrize(("activation", "weight"), [(nn.GELU(), 9), (nn.ReLU(), 1), (nn.ReLU6(), 2), (nn.Tanh(), 5)])
def test_activation_weights_apply_to_the_backward_pass(activation, weight):
    report = train(nn.Sequential(nn.Linear(4, 8), activation), torch.ones(2, 4), activation_costs="weighted")
    assert report.total("1", metric="backward_flops") == 16 * weight


def test_an_activation_that_torch_spells_out_keeps_its_backward_work():
    report = train(nn.Sequential(nn.Linear(4, 8), nn.Softsign()), torch.ones(2, 4))
    assert list(by_node(report, "backward_flops")) == ["0/linear", "1/softsign"]


def test_a_backward_operator_without_a_rule_is_named():
    @torch.library.custom_op("graphkit_test::mystery", mutates_args=())
    def mystery(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    class Mysterious(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: mystery(gradient))

    model, x = Net(lambda net, x: Mysterious.apply(net.layer(x)), layer=nn.Linear(4, 4)), torch.ones(2, 4)
    report = train(model, x)
    assert report.status == "incomplete" and report.unsupported_ops() == {"graphkit_test::mystery": 1}
    assert "graphkit_test::mystery" in report.to_dict()["uncounted"][0]["reason"]
    assert report.costs.is_lower_bound("backward_macs") and not report.costs.is_lower_bound("macs")
    assert train(model, x, rules={"mystery": 100}).total(metric="backward_macs") == 100 + 32


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_everything_is_left_as_it_was(context):
    model, fired = nn.Sequential(cnn(), nn.Dropout()), []
    source = torch.ones(2, 3, 16, 16, requires_grad=True)
    x, weight = source.exp(), model[0][0].weight
    weight.grad = gradient = torch.ones_like(weight)
    weight.register_hook(fired.append)
    weight.register_post_accumulate_grad_hook(fired.append)
    state, random = {name: each.clone() for name, each in model.state_dict().items()}, torch.get_rng_state()
    with context():
        report = train(model, x)
    assert report.total("0.0", metric="backward_macs") == 2 * report.total("0.0")
    assert all(torch.equal(each, state[name]) for name, each in model.state_dict().items())
    assert torch.equal(random, torch.get_rng_state()) and not fired and source.grad is None
    assert weight.grad is gradient and gradient.eq(1).all() and model[0][0].bias.grad is None
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
    model(x).sum().backward()
    assert len(fired) == 2 and source.grad is not None


def test_the_graph_of_an_earlier_forward_pass_is_left_alone():
    model, x = Net(lambda net, x: net.layer(x + net.kept), layer=nn.Linear(4, 4)), torch.ones(2, 4)
    foreign = torch.ones(1, 4, requires_grad=True)
    for kept in (model.layer(x).tanh(), foreign[0]):
        model.kept = kept
        with pytest.raises(ModelError, match="from an earlier forward pass"):
            train(model, x)
        assert foreign.grad is None
        kept.sum().backward()
    model.kept = model.layer.weight[0]
    assert train(model, x).total(metric="backward_macs") == 2 * 32


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_a_real_input_keeps_its_elements_beside_meta_weights(context):
    model = Net(lambda net, x: net.head(net.table(x)[x > 4]), table=nn.Embedding(8, 4), head=nn.Linear(4, 4))
    with context():
        x = torch.tensor([0, 7, 7, 7, 5, 6, 7, 1])
    assert train(on_meta(model), x).total(metric="backward_macs") == 2 * 6 * 16


@pytest.mark.parametrize("name", ["FakeQuantize", "FusedMovingAvgObsFakeQuantize"])
def test_fake_quantization_has_rules_also_when_it_is_repeated(name):
    inner = nn.Sequential(nn.Linear(4, 4), getattr(torch.ao.quantization, name)(), nn.Linear(4, 4))
    model = Net(lambda net, x: checkpoint(net.inner, x, use_reentrant=False), inner=inner)
    report = train(model, torch.ones(2, 4))
    assert report.status == "exact" and report.total(metric="backward_macs") == 4 * 32


def test_a_live_module_keeps_its_mode_and_a_named_one_trains(mlp):
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout()).eval()
    report = pickle.loads(pickle.dumps(train(model, torch.ones(2, 8))))
    assert report.total("1", metric="saved_bytes") == 0 and not model.training
    assert report.to_dict()["training"] == {"optimizer": "adamw", "mode": "eval", "loss": "sum of outputs"}
    assert train(mlp, shapes=(2, 8)).total("1", metric="saved_bytes") == 2 * 16 * 4


@pytest.mark.parametrize(
    ("architecture", "model_type"), [("LlamaForCausalLM", "llama"), ("BertForSequenceClassification", "bert")]
)
def test_a_config_gets_labels(tmp_path, architecture, model_type):
    pytest.importorskip("transformers")
    sizes = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8}
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": model_type, "architectures": [architecture], **sizes})
    )
    report = train(tmp_path, shapes="2x8").to_dict()
    assert report["training"] == {"optimizer": "adamw", "mode": "train", "loss": "model"}
    assert report["by_op"]["cross_entropy_loss"]["backward_flops"] > 0


@pytest.mark.parametrize("place", [lambda model: model, on_meta])
def test_the_largest_batch_fits_and_the_next_does_not(tmp_path, place):
    memory, model = 2_000_000, cnn()
    (tmp_path / "tiny.yaml").write_text(f"name: tiny\nmemory: {memory}\nbandwidth: 1GB/s\npeak_flops: {{float32: 1G}}")
    device = train(place(model), torch.ones(2, 3, 32, 32), device=tmp_path / "tiny.yaml").to_dict()["device"]
    sizes = (device["max_batch"], device["max_batch"] + 1)
    fitting, too_large = (real_step(model, {"input": torch.ones(n, 3, 32, 32)}, "adamw") for n in sizes)
    assert device["fits"] and fitting["training_peak_bytes"] <= memory < too_large["training_peak_bytes"]


def test_the_commands_take_a_training_step(mlp, tmp_path):
    options = ("--shape", "2x8", "--train")
    summary = command("cost", mlp, *options, "--optimizer", "momentum", "--device", "t4").stdout
    assert "Largest batch" in summary and "momentum" in summary and "in train mode" in summary
    assert "covers the forward pass alone" in " ".join(summary.split())
    several = command("cost", mlp, mlp, *options, "--device", "t4").stdout
    assert "Forward time ≥" in several and "Largest batch" in several
    assert "calls mm" in command("explain", mlp, "2/linear", *options).stdout
    assert command("cost", mlp, "--shape", "2x8", "--budget", "backward_macs=511").exit_code == 3
    assert command("cost", mlp, "--shape", "2x8", "--budget", "backward_macs=512").exit_code == 0
    assert "saved_bytes" in command("cost", mlp, *options, "--format", "csv").stdout
    assert command("draw", mlp, *options, "--metric", "backward_macs", "-o", tmp_path / "m.dot").exit_code == 0
    (tmp_path / "m.json").write_text(command("cost", mlp, *options, "--format", "json").stdout)
    assert "Backward MACs" in command("diff", tmp_path / "m.json", mlp, *options).stdout


def test_what_cannot_be_trained_is_refused(tmp_path):
    layer, x = nn.Linear(4, 4), torch.ones(2, 4)
    program = torch.export.export(layer, (x,))
    torch.export.save(program, tmp_path / "m.pt2")
    for model in (parsed("g (float[2] x) => (y) { y = Relu(x) }"), program, tmp_path / "m.pt2"):
        with pytest.raises(UsageError, match="a training step is what autograd makes"):
            train(model)
    with pytest.raises(UsageError, match="no parameter needs a gradient"):
        train(nn.Linear(4, 4).requires_grad_(False), x)
    with pytest.raises(ModelError, match="nothing to train"):
        train(Net(lambda net, x: net.layer(x).argmax(), layer=layer), x)
    with pytest.raises(ModelError, match="modified by an in-place operation"):
        train(Net(lambda net, x: net.layer(x).sigmoid().add_(1), layer=layer), x)
    with pytest.raises(UsageError, match="needs a number for batch"):
        train(layer, shapes=("batch", 4))
    with pytest.raises(UsageError, match="adamw"):
        train(layer, x, optimizer="adamv")
    with pytest.raises(UsageError, match="for a training step"):
        graphkit.analyze(layer, x, optimizer="sgd")


def test_a_function_that_takes_a_step_with_checkpoints_is_costed_on_meta():
    model, inputs = blocks(partial(checkpoint, use_reentrant=False))
    blank, truth = on_meta(model), real_step(model, inputs, "sgd")["backward_macs"]
    report = graphkit.analyze(lambda x: blank(x).sum().backward(), inputs["x"].to("meta"))
    assert report.status == "exact" and report.total() == 64 * 16 * 32 + 6 * 64 * 32 * 96 + truth


def test_a_memory_plan_overwrites_what_pointwise_and_in_place_calls_use_last():
    model = Net(lambda net, x: (x * 2).relu().softmax(1).cumsum_(1) + 1)
    assert len(graphkit.analyze(model, torch.ones(16, 16), memory_plan=True).costs.plan().buffers) == 1


def test_real_weights_follow_inputs_on_the_meta_device():
    model, x = cnn(), torch.ones(6, 3, 32, 32)
    assert_agrees(train(model, x.to("meta")), real_step(model, {"input": x}, "adamw"))
    assert not any(each.is_meta for each in model.parameters())


def test_a_model_that_runs_only_on_fake_tensors_has_its_weights_counted_once():
    def run(net, x):
        x = net.layers(x)
        return x if isinstance(x, torch._subclasses.FakeTensor) or not x.isnan().any() else x.nan_to_num()

    model, x = Net(run, layers=nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))), torch.ones(64, 64)
    assert_agrees(train(on_meta(model), x), real_step(model, {"x": x}, "adamw"))


def test_state_in_a_modules_attributes_counts_unless_it_is_a_table():
    def run(net, x):
        net.hidden_state, net.position_cache = x.tanh(), torch.arange(100.0)
        return x + 1

    assert graphkit.analyze(Net(run), torch.ones(2, 4)).total(metric="state_bytes") == 2 * 4 * 4


@pytest.mark.parametrize("name", ["checkpoint", "gru", "lstm"])
def test_a_step_within_the_callers_autocast(name):
    def run(net, x):
        with torch.autocast("cpu"):
            return net.inner(x)

    if name == "lstm" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("on a processor without bfloat16, PyTorch itself cannot run an LSTM under autocast")
    model, inputs = build(name)
    (x,) = inputs.values()
    truth = real_step(Net(run, inner=model), {"x": x}, "sgd")
    with torch.autocast("cpu"):
        report = train(on_meta(model), x, optimizer="sgd")
        assert torch.is_autocast_enabled("cpu")
    assert_agrees(report, truth)
