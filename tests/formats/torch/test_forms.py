"""A module, its trace, its script and its exported program give the same answers."""

import pytest

import graphkit

torch = pytest.importorskip("torch")
nn = torch.nn

from tests.formats.torch.models import Calling, Parent  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
X = torch.ones(1, 10)
FORMS = {
    "module": lambda model: model,
    "trace": lambda model: torch.jit.trace(model, X),
    "script": torch.jit.script,
    "program": lambda model: torch.export.export(model, (X,)),
}


class Repeating(nn.Module):
    def __init__(self, block):
        super().__init__()
        self.first = self.second = block

    def forward(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize("form", FORMS)
def test_a_shared_block_counts_under_its_first_name(form):
    block = nn.Sequential(nn.Linear(10, 10), nn.ReLU(), nn.Linear(10, 10))
    report = graphkit.analyze(FORMS[form](Repeating(block)), X)
    assert dict(report.by_module()) == {"": 400, "first": 400, "first.0": 200, "first.1": 0, "first.2": 200}
    assert (report.total("second.1", "flops"), report.uncalled_modules()) == (20, set())


def test_a_trace_shows_that_a_wrapper_is_shared():
    report = graphkit.analyze(FORMS["trace"](Repeating(Parent(nn.Linear(10, 10)))), X)
    assert (report.total("second"), report.uncalled_modules()) == (200, set())


@pytest.mark.parametrize("form", FORMS)
def test_activations_that_torch_spells_out_are_one_operator(form):
    report = graphkit.analyze(FORMS[form](nn.Sequential(nn.Softsign(), nn.Tanhshrink())), X)
    assert report.by_operator(metric="flops") == {"softsign": 10, "tanhshrink": 10}
    assert (report.total("0", "flops"), report.total(metric="peak_activation_bytes")) == (10, 80)


@pytest.mark.parametrize(
    ("function", "flops"),
    [
        (lambda x: x / (x.abs() + 2), 30),
        (lambda x: -x / (x.abs() + 1), 40),
        (lambda x: torch.sub(x, x.tanh(), alpha=2), 20),
        (lambda x: (x - (y := x.tanh()), y), 20),
    ],
)
def test_what_only_resembles_an_activation_keeps_its_parts(function, flops):
    assert graphkit.analyze(Calling(function), X).total(metric="flops") == flops


def test_the_size_arithmetic_of_a_trace_is_free():
    model = Calling(lambda x: nn.functional.interpolate(x[None], scale_factor=0.5, mode="area"))
    assert graphkit.analyze(FORMS["trace"](model), X).total(metric="flops") == 10


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.steps, self.sizes, self.past = nn.Linear(10, 10), 0, [1], torch.zeros(0, 10)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.steps += 1
        self.sizes.append(self.steps)
        self.calls = self.calls + 1
        self.past = torch.cat([self.past, x])
        return self.fc(self.past)


def test_a_script_keeps_its_attributes():
    model = torch.jit.script(Growing())
    assert [graphkit.analyze(model, X).total() for _ in range(2)] == [100, 100]
    assert (model.steps, model.sizes, len(model.past), model.calls.item()) == (0, [1], 0, 0)
