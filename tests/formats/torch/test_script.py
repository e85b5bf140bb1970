"""TorchScript, in memory and in files, against the module that it was made from."""

import pytest

import graphkit
from graphkit.errors import GraphkitWarning, ModelError, UsageError

torch = pytest.importorskip("torch")
nn = torch.nn

from tests.formats.torch.models import TANGLED_MACS, Parent, Tangled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
X = torch.ones(1, 10)


def saved(module, folder):
    module.save(folder / "model.bin")
    return folder / "model.bin"


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("make", [torch.jit.script, lambda model: torch.jit.trace(model, X)], ids=["script", "trace"])
def test_modules_are_counted_as_in_python(make, in_file, tmp_path):
    module = make(Tangled())
    report = graphkit.analyze(saved(module, tmp_path) if in_file else module, X)
    assert dict(report.by_module()) == TANGLED_MACS
    assert report.uncalled_modules() == {"helper", "unused", "listed"}
    assert report.canonical_module_name("right.inner") == "left.inner"
    assert report.total(metric="params") == 550


def test_a_traced_file_supplies_its_inputs(tmp_path):
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.fc = nn.Embedding(9, 4), nn.Linear(4, 2)

        def forward(self, ids, pair):
            y = self.fc(self.table(ids)) + pair[0] * pair[1]
            return y.reshape(y.shape[0] * y.shape[1], -1)

    args = torch.ones(2, 3, dtype=torch.int64), (torch.ones(2), torch.ones(1))
    path = saved(torch.jit.trace(Lookup(), args), tmp_path)
    assert graphkit.analyze(path).by_operator(metric="flops") == {"linear": 108, "mul": 2, "add": 12}
    with pytest.warns(GraphkitWarning, match=r"traced with \[2, 3\]"):
        assert graphkit.analyze(path, shapes={"ids": "4x3"}).total() == 96


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(10, 10)

    def forward(self, x, times: int, skip: bool = False):
        results: dict[str, torch.Tensor] = {}
        for step in range(times):
            if not skip:
                results[str(step)] = self.fc(x)
        return results


def test_a_script_runs_its_loops_and_branches(tmp_path):
    path = saved(torch.jit.script(Looping()), tmp_path)
    assert graphkit.analyze(path, shapes="2x10", values={"times": "3"}).total("fc") == 600
    assert graphkit.analyze(path, (X, 3), {"skip": True}).uncalled_modules() == {"fc"}
    with pytest.raises(UsageError, match=r"shapes=..x.* values=..times"):
        graphkit.analyze(path)
    with pytest.raises(ModelError, match=r"in fc on x float32\[2, 9\]: [^\n]*cannot be multiplied[^\n]*shapes="):
        graphkit.analyze(path, shapes="2x9", values={"times": "1"})


def test_a_frozen_file_counts_its_constants(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2)).eval()
    report = graphkit.analyze(saved(torch.jit.freeze(torch.jit.script(model)), tmp_path), shapes="1x3x4x4")
    assert (report.total(), report.total(metric="params")) == (16 * 27 + 32, 112 + 34)


def test_a_script_within_a_module_keeps_its_inner_names():
    model = nn.Sequential(
        nn.Linear(10, 10), torch.jit.script(Parent(nn.Sequential(nn.Linear(10, 5), nn.BatchNorm1d(5))))
    )
    report = graphkit.analyze(model, torch.rand(2, 10))
    assert report.by_module() == {"": 300, "0": 200, "1": 100, "1.inner": 100, "1.inner.0": 100, "1.inner.1": 0}
    assert not next(model.buffers()).any()
    assert model(torch.rand(2, 10)).requires_grad


@pytest.mark.parametrize("frozen", [False, True])
def test_scripted_attention_and_recurrence_cost_the_same(frozen):
    for model in (nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), Parent(nn.GRUCell(8, 4))):
        x = torch.rand(2, 5, 8) if hasattr(model, "self_attn") else torch.rand(2, 8)
        scripted = torch.jit.script(model.eval().requires_grad_(not frozen))
        expected, report = graphkit.analyze(model, x), graphkit.analyze(scripted, x)
        assert [report.total(metric=each) for each in ("macs", "flops")] == [
            expected.total(metric=each) for each in ("macs", "flops")
        ]


def test_work_that_cannot_be_seen_is_refused():
    if not torch.backends.mkldnn.is_available():
        pytest.skip("torch was built without oneDNN")
    model = torch.jit.optimize_for_inference(torch.jit.script(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()).eval()))
    with pytest.raises(ModelError, match="optimize_for_inference"):
        graphkit.analyze(model, shapes="1x3x8x8")


def test_a_shape_may_stand_for_a_list_of_one_and_a_value_may_fill_it():
    class Listed(nn.Module):
        def forward(self, images: list[torch.Tensor]):
            return images[0] @ images[0] if bool(images[0].sum() > 0) else images[0]

    script = torch.jit.script(Listed())
    assert [graphkit.analyze(script, shapes="3x3", values={"": each}).total() for each in ("1", "0")] == [27, 0]


def test_overloads_forks_and_repeated_calls():
    class Forking(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(10, 10)

        def forward(self, x):
            future = torch.jit.fork(self.fc, x)
            return x.T @ x + x.T @ x + torch.jit.wait(future)

    assert graphkit.analyze(torch.jit.script(Forking()), X).by_module() == {"": 300, "fc": 100}
    lstm = torch.jit.script(nn.LSTM(10, 20))
    assert graphkit.analyze(lstm, shapes="5x3x10").total() == 36000
    assert graphkit.analyze(Parent(lstm), nn.utils.rnn.pack_sequence([X])).total("inner") == 2400
