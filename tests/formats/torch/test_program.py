"""Exported programs, in memory and as .pt2 files."""

import subprocess
import sys
import zipfile
from contextlib import nullcontext

import pytest

import graphkit
from graphkit.errors import GraphkitError, ModelError, UsageError
from tests.helpers import at

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from tests.formats.torch.models import TANGLED_MACS, Calling, Tangled  # noqa: E402

X = torch.ones(1, 10)


def saved(model, args, path, **options):
    torch.export.save(torch.export.export(model, args, **options), path)
    return path


def edited(path, target, old, new):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, data.replace(old.encode(), new.encode()) if name.endswith("model.json") else data)
    return target


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU6(inplace=True), nn.Flatten())

    def forward(self, x):
        y = self.layers[:3](x)
        with torch.no_grad():
            y = F.interpolate(y, scale_factor=1.5, mode="bilinear")
        y[:, 0] = 1
        return self.layers[3](F.adaptive_avg_pool2d(y, 1)).clamp(min=float("-inf"))


@pytest.fixture(scope="module")
def dynamic(tmp_path_factory):
    sizes = ({0: torch.export.Dim("batch", max=16), 2: torch.export.Dim.AUTO},)
    path = tmp_path_factory.mktemp("programs") / "pyramid.pt2"
    return saved(Pyramid().eval(), (torch.ones(2, 3, 20, 9),), path, dynamic_shapes=sizes)


@pytest.mark.parametrize("form", ["memory", "file", "strict file", "meta file"])
def test_modules_are_counted_as_in_python(form, tmp_path):
    with torch.device("meta" if "meta" in form else "cpu"):
        model, args = Tangled(), (torch.ones(1, 10),)
    path = tmp_path / "m.pt2"
    source = saved(model, args, path, strict="strict" in form) if "file" in form else torch.export.export(model, args)
    with pytest.warns(graphkit.GraphkitWarning, match="unused.weight") if "meta" in form else nullcontext():
        report = graphkit.analyze(source)
    assert dict(report.by_module()) == TANGLED_MACS
    assert report.uncalled_modules() == {"helper", "unused", "listed"}
    assert report.total(metric="params") == 550


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_tied_weights_count_once_and_their_modules_stay_apart(device, tmp_path):
    with torch.device(device):
        model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
        model[1].weight = model[0].weight
        report = graphkit.analyze(saved(model, (torch.tensor([1, 2]),), tmp_path / "m.pt2"))
    assert report.by_module("params") == {"": 28, "0": 28, "1": 28}
    assert report.by_module() == {"": 56, "0": 0, "1": 56}


@pytest.mark.parametrize(("batch", "height"), [(1, 20), (3, 31), (16, 22)])
def test_dynamic_sizes_give_the_formulas_of_the_module(dynamic, batch, height):
    expected = graphkit.analyze(Pyramid().eval(), torch.ones(batch, 3, height, 9))
    formulas, bound = graphkit.analyze(dynamic), graphkit.analyze(dynamic, shapes=(batch, 3, height, 9))
    assert (formulas.status, bound.status) == ("symbolic", "exact")
    for metric in ("macs", "flops", "params", "peak_activation_bytes"):
        assert at(formulas.total(metric=metric), x_0=batch, x_2=height) == expected.total(metric=metric)
    assert bound.by_module("flops") == expected.by_module("flops")


def test_dynamic_sizes_can_be_bound_and_renamed(dynamic):
    assert graphkit.analyze(dynamic, dims={"x_0": 2, "x_2": 9}).total() == 2 * 4 * 4 * 4 * 27
    assert str(graphkit.analyze(dynamic, shapes="n,3,9,9").total()) == "1728*n"
    assert graphkit.analyze(dynamic, torch.ones(1, 3, 9, 9)).total() == 1728


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": "1x3x9x10"}, r"exported as \[x_0, 3, x_2, 9\]"),
        ({"shapes": "1x3x9"}, "exported as"),
        ({"dims": {"x_0": 17}}, "at most 16"),
        ({"shapes": "1x3x9x9", "dims": {"x_0": 2}}, "when x_0 is 2"),
        ({"dims": {"batch": 1}}, "x_0"),
        ({"dtypes": {"": "int64"}}, "exported as float32"),
    ],
)
def test_inputs_that_it_was_not_exported_for_are_refused(dynamic, options, message):
    with pytest.raises(UsageError, match=message):
        graphkit.analyze(dynamic, **options)


def test_a_size_may_be_a_multiple():
    sizes = ({0: 2 * torch.export.Dim("half")},)
    program = torch.export.export(nn.Linear(10, 3), (torch.ones(4, 10),), dynamic_shapes=sizes)
    assert graphkit.analyze(program, shapes="6x10").total() == 180
    with pytest.raises(UsageError, match="cannot be"):
        graphkit.analyze(program, shapes="7x10")


def test_what_depends_on_data_is_a_symbol():
    fc = nn.Linear(10, 10)
    model = Calling(lambda x: fc(torch.cond(x.sum() > 0, lambda y: y @ y, torch.neg, (x,))[x[:, 0] > 0]), fc=fc)
    report = graphkit.analyze(torch.export.export(model, (torch.ones(10, 10),)))
    taken, rows = sorted(report.to_dict()["symbols"], key=lambda name: "taken" not in name)
    assert [at(report.total(), **{taken: t, rows: 3}) for t in (0, 1)] == [300, 1300]


def test_a_file_is_costed_without_torch(dynamic):
    code = "import sys; sys.modules['torch'] = None\nimport graphkit\n"
    code += "print(graphkit.analyze(sys.argv[1], shapes='1x3x9x9').total())"
    assert subprocess.check_output([sys.executable, "-c", code, dynamic], text=True) == "1728\n"


@pytest.mark.parametrize("export", [False, True])
def test_a_size_is_never_run_as_code(dynamic, tmp_path, export):
    witness = tmp_path / "ran"
    path = edited(dynamic, tmp_path / "m.pt2", "Integer(-3)", f"open('{witness}', 'w')")
    if export:
        with pytest.raises(GraphkitError, match="holds code"):
            graphkit.load(path, export=True)
    else:
        assert graphkit.analyze(path).status == "symbolic"
    assert not witness.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"tensor_values"', '"other"', "damaged"),
        ('"nodes"', "nodes", "no JSON"),
        ('"major": 8', '"major": 9', "version 9"),
    ],
)
def test_a_damaged_program_is_explained(dynamic, tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        graphkit.analyze(edited(dynamic, tmp_path / "m.pt2", old, new))


@pytest.mark.parametrize(("scale", "size"), [(0.29, 100), (0.7, 10)])
def test_a_scaled_size_that_is_set_is_rounded_as_torch_does(scale, size):
    model = nn.Upsample(scale_factor=scale, mode="linear")
    program = torch.export.export(model, (torch.ones(1, 1, 37),), dynamic_shapes=({2: torch.export.Dim.AUTO},))
    outputs = model(torch.ones(1, 1, size)).numel()
    assert graphkit.analyze(program, shapes=(1, 1, size)).total(metric="flops") == 4 * outputs
