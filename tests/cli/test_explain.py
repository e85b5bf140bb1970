import pytest

from tests.cli.costed import awkward, cells, flowed, invoke, two_layers, with_bodies, with_unknown
from tests.helpers import parsed, random


@pytest.fixture
def explain(tmp_path):
    return lambda *arguments: invoke(tmp_path, "explain", *arguments)


@pytest.mark.parametrize("name", ["/head/Gemm", "y"])
def test_the_formula_with_its_numbers(explain, name):
    text = flowed(explain(two_layers(), name).stdout)
    assert "Module head" in text and "v: float32[8, 3]" in text and "dot product" in text
    assert "MACs = |Y| * K = 6 * 8 = 48" in text
    assert "FLOPs = 2 * MACs + |Y| = 2 * 48 + 6 = 102" in text
    assert "42.9% of the model's MACs" in text


def test_symbols(explain):
    text = flowed(explain(two_layers("N"), "h").stdout)
    assert "= (8*N) * 4 = 32*N" in text and "--dim N=" in text


def test_an_activations_weight(explain):
    assert "= 16 * 4 = 64" in flowed(explain(two_layers(), "a", "--activation-costs", "weighted").stdout)


def test_trips_and_branches(explain):
    assert "= 5 * (8 * 4) = 160" in flowed(explain(with_bodies(), "repeat/body/fc").stdout)
    assert "Runs (1 - cached) times" in flowed(explain(with_bodies(), "q").stdout)
    assert "Runs never" in flowed(explain(with_bodies(), "q", "--value", "cached=true").stdout)
    assert "runs 5 MACs 160" in flowed(explain(with_bodies(), "repeat").stdout)


def test_an_unknown_is_traced_to_its_cause(explain):
    result = explain(with_unknown(), "spoiled")
    assert cells(result.stdout, "MACs")[-1] == "unknown"
    chain = result.stdout.partition("Back to the cause")[2].splitlines()[1:]
    assert [line.split()[:2] for line in chain] == [["turn", "Transpose"], ["mix", "Mix"]]
    assert "--ops" in result.stdout
    assert (result.exit_code, explain(with_unknown(), "spoiled", "--strict").exit_code) == (0, 3)


def test_an_unknown_may_come_from_an_input(explain):
    model = two_layers()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    text = explain(model, "y").stdout
    assert text.splitlines()[-1].split()[:2] == ["x", "(input)"]
    assert "--shape" in text


@pytest.mark.parametrize(
    ("model", "name", "hint"),
    [
        (two_layers, "/head/gem", "Did you mean '/head/Gemm'"),
        (two_layers, "enc", "is a module. It holds '/enc/fc/MatMul'"),
        (two_layers, "w", "read by '/enc/fc/MatMul'"),
        (two_layers, "Gemm", "used by '/head/Gemm'"),
        (with_bodies, "fc", "'choose/else_branch/fc', 'repeat/body/fc'"),
    ],
)
def test_a_name_that_is_no_single_node(explain, model, name, hint):
    result = explain(model(), name)
    assert result.exit_code == 2
    assert hint in result.stderr


def test_escape_codes_stay_text(explain):
    assert explain(awkward(), "t6").stdout.startswith(r"\x1b[31mred\n: MatMul")


def test_a_given_data_size_is_filled_in(tmp_path):
    text = "g (float[5,4] x) => (float[] y) { n = NonZero(x) c = Cast<to=1>(n) t = Transpose(c) y = MatMul(t, w) }"
    printed = invoke(tmp_path, "explain", parsed(text, w=random(2, 3)), "y", "--dim", "nonzero_1=7").stdout
    assert "21 * 2" in printed and "nonzero_1" not in printed
