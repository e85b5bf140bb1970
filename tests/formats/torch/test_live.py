"""Recording an nn.Module: what is counted where, and that the model is left as it was."""

import copy
import random
import warnings
from collections import Counter, UserDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from queue import Queue

import numpy as np
import pytest

import graphkit
from graphkit.errors import GraphkitWarning, ModelError, UsageError

torch = pytest.importorskip("torch")
pytest.importorskip("torch.utils.flop_counter")
nn = torch.nn

from tests.formats.torch.models import TANGLED_MACS, Calling, Tangled  # noqa: E402

X = torch.ones(1, 10)


def test_modules_are_counted_as_their_callers_see_them():
    report = graphkit.analyze(Tangled(), X)
    assert report.total() == 600
    assert report.by_module() == TANGLED_MACS
    assert set(report.by_module()) == set(TANGLED_MACS)
    assert report.uncalled_modules() == {"helper", "unused", "listed"}
    assert report.by_operator("unused") == Counter()
    assert report.by_operator("twice") == Counter(linear=200)
    assert report.canonical_module_name("right.inner") == "left.inner"
    assert report.total("right.inner") == 200
    assert [report.total(name, "params") for name in ("", "left", "right", "unused")] == [550, 110, 110, 110]
    with pytest.raises(UsageError, match="twice"):
        report.total("twise")


def test_identical_calls_and_unused_results_all_count():
    a = nn.Linear(10, 10)
    assert graphkit.analyze(Calling(lambda x: a(x) + a(x), a=a), X).total() == 200
    report = graphkit.analyze(Calling(lambda x: (a(x), x)[1], a=a), X)
    assert (report.total(), report.total(metric="params")) == (100, 110)


def test_a_recursive_module_counts_each_call_once():
    class Recursive(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(10, 10)

        def forward(self, x, depth=2):
            return self(self.fc(x), depth - 1) if depth else x

    model = nn.Sequential(Recursive(), nn.Identity())
    model[0].parent = model
    report = graphkit.analyze(model, X)
    assert (report.total(), report.total("0"), report.total("0.parent")) == (200, 200, 200)
    assert report.uncalled_modules() == set()


@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_changes_nothing(mode):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    with mode():
        assert graphkit.analyze(model, torch.rand(2, 4)).by_operator() == {"linear": 24}
    assert not model[1].running_mean.any()


def test_a_model_in_training_is_left_as_it_was():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 4, max_norm=0.1)
            self.layers = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)), nn.BatchNorm1d(4), nn.Dropout())
            self.register_buffer("steps", torch.zeros(()))
            self.register_buffer("queue", torch.zeros(3, 4))
            self.seen, self.cache = [], None

        def forward(self, ids, extra, past):
            y = self.layers(self.table(ids) + extra.relu_())
            self.steps = self.steps + 1
            self.queue[:2] = y.detach()
            self.table.weight.data = self.table.weight.data * 2
            self.seen.append(y)
            self.cache = past["last"] = y
            return y

    model, args = Stateful(), (torch.tensor([1, 2]), -torch.ones(2, 4), {})
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    hooks = [(len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()]
    first, second = (graphkit.analyze(model, args).to_dict() for _ in range(2))
    assert first == second
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [(len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()] == hooks
    assert (model.training, model.seen, model.cache, args[2]) == (True, [], None, {})
    assert (args[1] == -1).all() and torch.equal(torch.get_rng_state(), random_state)
    assert torch.backends.mha.get_fastpath_enabled()
    model(*args).sum().backward()
    assert model.layers[1].weight.grad is not None


def test_a_failure_names_the_module_and_leaves_nothing_behind():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(5, 3))
    with pytest.raises(ModelError, match=r"fails in 1 on input float32\[2, 4\]: .*cannot be multiplied"):
        graphkit.analyze(model, torch.rand(2, 4))
    assert not model[0].running_mean.any() and not model[0]._forward_hooks and torch.is_grad_enabled()


def test_a_lazy_module_stays_lazy():
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    report = graphkit.analyze(model, torch.rand(2, 4))
    assert (report.total(), report.total(metric="params")) == (24, 15 + 6)
    assert model[0].has_uninitialized_params()


def test_arguments_may_be_nested_named_or_given_as_shapes():
    class Two(nn.Module):
        def forward(self, a, b, *, repeats=1):
            return {"y": [a @ (b["w"] if isinstance(b, dict) else b.float()) for _ in range(repeats)]}

    a, b = torch.ones(2, 3), torch.ones(3, 4)
    report = graphkit.analyze(Two(), (a,), {"b": {"w": b}, "repeats": 2})
    assert (report.total(), report.costs.inputs, len(report.costs.outputs)) == (48, ["a", "b.w"], 2)
    assert graphkit.analyze(Two(), [a, b]).total() == 24
    options = {"shapes": {"a": "n,3", "b": (3, 4)}, "dims": {"n": 5}, "dtypes": {"b": "int64"}}
    report = graphkit.analyze(Two(), values={"repeats": "3"}, **options)
    assert (report.total(), report.to_dict()["tensors"]["b"]["dtype"]) == (180, "int64")
    assert graphkit.analyze(Two(), inputs={"a": a.numpy(), "b": b.numpy()}).total() == 24


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'shapes=."input'),
        ({"shapes": {"inpt": "1x10"}}, "Did you mean 'input'"),
        ({"shapes": "1x10", "dims": {"n": 1}}, "no size 'n'"),
        ({"shapes": "1x10", "dtypes": {"": "flaot32"}}, "Did you mean 'float32'"),
        ({"args": X, "kwargs": X}, "one tuple"),
        ({"args": X, "rules": {"linear": "free"}}, "function of the node"),
        ({"args": X, "rules": {"linear": -1}}, "function of the node"),
        ({"args": X, "rules": {nn.Linear: 1}}, "not by a class such as Linear"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        graphkit.analyze(nn.Linear(10, 10), **options)


def test_what_is_no_model_is_refused():
    with pytest.raises(UsageError, match="state_dict holds weights but no graph"):
        graphkit.analyze(nn.Linear(1, 1).state_dict())


def test_a_branch_on_made_up_elements_gets_a_warning():
    with pytest.warns(GraphkitWarning, match="made up"):
        graphkit.analyze(Calling(lambda x: x if x.sum() > 0 else -x), shapes="2x2")


@torch.library.custom_op("graphkit_tests::linear", mutates_args=())
def foreign(x: torch.Tensor, times: int) -> torch.Tensor:
    return x.repeat(times, 1)


def test_an_unknown_operator_is_listed_until_it_has_a_rule():
    fc = nn.Linear(10, 10)
    model = Calling(lambda x: fc(foreign(x, 3)), fc=fc)
    report = graphkit.analyze(model, X)
    assert (report.status, report.total(), report.unsupported_ops()) == (
        "incomplete",
        300,
        {"graphkit_tests::linear": 1},
    )
    rules = {"graphkit_tests::linear": lambda node: node.inputs[0].size * node.attrs["times"]}
    report = graphkit.analyze(model, X, rules=rules)
    assert (report.status, report.total()) == ("exact", 330)
    assert graphkit.analyze(model, X).status == "incomplete"


def test_a_rule_overrides_for_one_call_and_covers_the_in_place_form():
    model = nn.Sequential(nn.Linear(10, 10), nn.ReLU(inplace=True))
    report = graphkit.analyze(model, X, rules={torch.ops.aten.linear: 7, "aten::relu": graphkit.Cost(other=3)})
    assert report.by_operator(metric="flops") == {"linear": 14, "relu_": 3}
    assert graphkit.analyze(model, X).total() == 100
    with pytest.warns(GraphkitWarning, match="nearest is 'linear'"):
        graphkit.analyze(model, X, rules={"liner": 0})
    assert "whole number" in graphkit.analyze(model, X, rules={"linear": lambda node: 0.5}).costs.uncounted[0].uncounted


def test_an_operator_without_a_rule_counts_as_its_parts_or_not_at_all():
    square = torch.rand(3, 3)
    assert graphkit.analyze(Calling(lambda x: torch.linalg.matrix_power(x, 4)), square).total() == 2 * 27
    assert graphkit.analyze(Calling(torch.linalg.svd), square).unsupported_ops() == {"linalg_svd": 1}


def test_a_write_through_a_view_reaches_the_readers_of_its_base():
    def forward(x):
        y = torch.zeros(4, 10)
        y[0] = x[0]
        return y + 1

    report = graphkit.analyze(Calling(forward), X)
    copied, added = report.costs.nodes[-2:]
    assert added.inputs[0] in copied.outputs
    assert report.total(metric="peak_activation_bytes") == 2 * 160
    assert report.by_operator(metric="traffic_bytes") == {"zeros": 160, "copy_": 80, "add": 320}


def test_nothing_is_reused_in_place_and_views_move_nothing():
    report = graphkit.analyze(Calling(lambda x: (x * 2).relu_().t().reshape(-1)), X)
    assert report.total(metric="peak_activation_bytes") == 80
    assert report.by_operator(metric="traffic_bytes") == {"mul": 80, "relu_": 80}


def test_a_forward_that_takes_gradients():
    fc = nn.Linear(10, 1)

    def force(x):
        return torch.autograd.grad(fc(x.requires_grad_()).tanh().sum(), x)[0]

    x = torch.ones(3, 10)
    report = graphkit.analyze(Calling(force, fc=fc), x)
    assert (report.status, report.total(), x.requires_grad) == ("exact", 60, False)
    graphkit.analyze(Calling(lambda x: fc(x).sum().backward(), fc=fc), x)
    assert fc.weight.grad is None


def test_wrappers_do_not_hide_the_work():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.T @ x

    fc = nn.Linear(10, 10)
    assert graphkit.analyze(Calling(Square.apply), X).total() == 100
    assert graphkit.analyze(nn.DataParallel(fc), X).total("module") == 100
    assert graphkit.analyze(torch.compile(nn.Sequential(fc), backend="eager"), X).total("_orig_mod.0") == 100
    choice = Calling(lambda x: torch.cond(x.sum() > 0, fc, torch.neg, (x,)), fc=fc)
    assert [graphkit.analyze(choice, x).total("fc") for x in (X, -X)] == [100, 0]
    with torch.autocast("cpu"):
        assert graphkit.analyze(fc, X).total() == 100


def test_meta_weights_work_with_real_inputs_and_buffers():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, device="meta"), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    real = nn.Sequential(nn.Conv2d(3, 4, 3), *model[1:])
    x = torch.ones(1, 3, 8, 8)
    assert graphkit.analyze(model, x).to_dict() == graphkit.analyze(real, x).to_dict()
    with pytest.raises(ModelError, match="needs real weights"):
        graphkit.analyze(Calling(lambda x: x if model(x).sum() > 0 else -x, model=model), x)


def test_work_on_another_thread_is_not_missed_in_silence():
    fc = nn.Linear(10, 10)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ModelError, match="'fc' runs on another thread"):
        graphkit.analyze(Calling(lambda x: pool.submit(fc, x).result(), fc=fc), X)


def test_a_large_shape_takes_no_memory_unless_its_elements_are_read():
    assert graphkit.analyze(nn.Linear(10, 10), shapes=(10**12, 10)).total() == 10**14
    with pytest.warns(GraphkitWarning, match="made up"):
        report = graphkit.analyze(Calling(lambda x: -x if x.max() > 0 else x), shapes=(2**21,))
    assert report.by_operator(metric="flops")["neg"] == 2**21


@pytest.mark.parametrize("fails", [False, True])
def test_nested_state_and_every_random_state_are_put_back(fails):
    class Cache:
        def __init__(self):
            self.layers, self.steps = {"keys": []}, 0

    def forward(x):
        model.cache.layers["keys"].append(x)
        model.cache.steps += 1
        model.queue.put(1)
        x = x * random.random() * np.random.rand() * torch.rand(1, generator=model.generator)
        return x.reshape(7) if fails else x

    def states():
        return random.getstate(), np.random.get_state()[2], model.generator.get_state().tolist()

    model = Calling(forward)
    model.cache, model.generator, model.queue = Cache(), torch.Generator(), Queue()
    before = states()
    with pytest.raises(ModelError) if fails else nullcontext():
        graphkit.analyze(model, X)
    assert (model.cache.layers, model.cache.steps, states()) == ({"keys": []}, 0, before)
    assert model.queue.qsize() == 1  # which another thread may be reading


@pytest.mark.parametrize("leave", [torch.Tensor.numpy, np.asarray, torch.Tensor.tolist])
def test_work_outside_torch_gets_a_warning(leave):
    inner = Calling(lambda x: torch.tensor(np.square(leave(x))))
    with pytest.warns(GraphkitWarning, match="'0' hands a tensor to NumPy"):
        graphkit.analyze(nn.Sequential(inner), X)
    with warnings.catch_warnings(action="error"):
        graphkit.analyze(inner, X.long())


@pytest.mark.parametrize("pick", [lambda x: x[x > 0.5], lambda x: torch.where(x > 0.5), lambda x: x.long().tolist()])
def test_a_size_that_made_up_elements_decide_gets_a_warning(pick):
    with pytest.warns(GraphkitWarning, match="made up"):
        graphkit.analyze(Calling(pick), shapes="2x2")
    with warnings.catch_warnings(action="error"):
        graphkit.analyze(Calling(lambda x: torch.where(x > 0.5, 1.0, x)[x.argmax(0)]), shapes="2x2")


class Quantized(torch.Tensor):
    """A weight as torchao keeps one: integers and scales inside a tensor that claims to hold floats."""

    def __new__(cls, integers, scales):
        tensor = torch.Tensor._make_wrapper_subclass(cls, integers.shape, dtype=torch.float32)
        tensor.integers, tensor.scales = integers, scales
        return tensor

    def __tensor_flatten__(self):
        return ["scales", "integers"], None

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        if func is torch.ops.aten.detach.default:
            return cls(args[0].integers, args[0].scales)
        return func(args[0], args[1].integers * args[1].scales)


def test_a_quantized_weight_has_the_bytes_of_its_parts():
    model = nn.Linear(10, 6, bias=False)
    model.weight = nn.Parameter(Quantized(torch.ones(6, 10, dtype=torch.int8), torch.ones(6, 1)), requires_grad=False)
    totals = graphkit.analyze(model, X).costs.totals
    assert (totals["macs"], totals["params"], totals["weight_bytes"]) == (60, 60, 60 + 6 * 4)


def test_gradients_are_no_weights():
    fc = nn.Linear(10, 10)
    fc(X).sum().backward()
    assert graphkit.analyze(lambda x: fc(x).sum().backward(), X).total(metric="weight_bytes") == 110 * 4


def test_a_fully_sharded_model_costs_what_the_whole_does_and_still_runs():
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    model = nn.Sequential(nn.Linear(10, 8), nn.Linear(8, 4))
    whole = graphkit.analyze(model, X).costs.totals
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        mesh = torch.distributed.init_device_mesh("cpu", (2,))
        for module in (model[0], model):
            fully_shard(module, mesh=mesh)
        for _ in range(2):
            assert graphkit.analyze(model, X).costs.totals == whole
            model(X).sum().backward()
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("sides", [(8, 2, 8, 1), (1, 8, 2, 8), (5, 30, 2, 40, 3, 7)])
def test_multi_dot_is_counted_in_the_order_that_torch_takes(sides):
    matrices = [torch.ones(pair) for pair in pairwise(sides)]
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        torch.linalg.multi_dot(matrices)
    assert 2 * graphkit.analyze(torch.linalg.multi_dot, (matrices,)).total() == counter.get_total_flops()


def test_a_formula_that_is_registered_with_torch_counts():
    scan = torch.library.custom_op(
        "graphkit_test::registered", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    register = torch.utils.flop_counter.register_flop_formula(torch.ops.graphkit_test.registered)
    register(lambda x, out_shape: 7 * x[1] + out_shape[0])
    report = graphkit.analyze(Calling(lambda x: scan(x)), X)
    assert (report.status, report.total(metric="flops"), report.total()) == ("exact", 71, 35)


def test_a_compiled_module_has_its_own_names():
    model = Calling(lambda x: model.fc(x), fc=nn.Linear(10, 10))
    report = graphkit.analyze(torch.compile(model, backend="eager"), X)
    assert report.total("fc") == report.total("_orig_mod.fc") == 100
    assert report.by_module("params") == {"": 110, "fc": 110}


def test_a_function_counts_the_modules_that_it_uses():
    encoder, decoder = nn.Linear(10, 4), nn.Linear(4, 2)
    report = graphkit.analyze(lambda x: decoder(encoder(x)), X)
    assert report.by_module() == {"": 48, "encoder": 40, "decoder": 8}

    def hidden(x):
        return encoder(x)

    assert graphkit.analyze(lambda x: hidden(x), X).total(metric="params") == 44
    assert graphkit.analyze(encoder.forward, shapes=(3, 10)).total() == 120


def test_a_dict_as_args_gets_a_hint_at_kwargs():
    with pytest.raises(ModelError, match="kwargs="):
        graphkit.analyze(nn.Embedding(4, 4), UserDict(input=torch.ones(1, dtype=torch.int64)))


def test_python_errors_name_keywords():
    with pytest.raises(UsageError, match=r'shapes=\{"x": "1x3x224x224", "y": "1x3x224x224"\}'):
        graphkit.analyze(lambda x, y: x + y)


def test_elements_that_depend_on_no_meta_weight_are_computed():
    fc = nn.Linear(10, 10, device="meta")

    def forward(x, spoil):
        counts = torch.arange(6, device="meta").reshape(2, 3)
        before = counts + torch.tensor([1, 0, 0], device="meta")
        counts.t()[1:] *= 2
        if spoil:
            counts[0] = fc(x)[0, :3]
        return fc(x.expand(int(counts.sum()) + int(before.sum()), 10))

    assert graphkit.analyze(forward, (X, False)).total() == (27 + 17) * 100
    with pytest.raises(ModelError, match="needs real weights"):
        graphkit.analyze(forward, (X, True))
