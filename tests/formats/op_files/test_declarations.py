import random
import re

import numpy as np
import pytest

import graphkit
from graphkit.errors import GraphkitError, GraphkitWarning, UsageError
from graphkit.formats.op_files import load_operators
from tests.helpers import at, parsed, single_node

BLOCK_MIX = """\
ops:
  - op: [BlockMix, BlockMix2]  # two names
    domain: acme
    inputs: {x: [..., D], w: [D, E]}
    outputs: {y: [..., E * attrs.repeat]}
    macs: size(x) * E
    dtypes: {y: float16}
"""


def block_mix(x=(2, 3, 4), op="BlockMix", domain="acme"):
    return single_node(op, {"x": x, "w": np.ones((4, 5), np.float32)}, stored=["w"], domain=domain, repeat=2)


@pytest.fixture
def report(ops_file):
    def analyze(entry, inputs, **options):
        return graphkit.analyze(
            single_node("Op", inputs, **options), ops=ops_file(f"ops: [{{op: Op, {entry}}}]")
        ).to_dict()

    return analyze


def test_shapes_types_and_costs(ops_file):
    found = graphkit.analyze(block_mix(("n", 3, 4), "BlockMix2"), ops=ops_file(BLOCK_MIX)).to_dict()
    assert found["tensors"]["y"] == {"dtype": "float16", "shape": ["n", 3, 10]}
    assert [at(found["totals"][name], n=7) for name in ("macs", "flops", "params")] == [420, 840, 20]


def test_a_file_holds_for_its_domain_and_its_analysis_only(ops_file):
    assert graphkit.analyze(block_mix(), ops=ops_file(BLOCK_MIX)).status == "exact"
    assert graphkit.analyze(block_mix()).status == "incomplete"
    assert graphkit.analyze(block_mix(domain="other"), ops=ops_file(BLOCK_MIX)).status == "incomplete"
    assert (
        graphkit.analyze(block_mix(domain="other"), ops=ops_file(BLOCK_MIX.replace("domain: acme", ""))).total() == 120
    )


def test_a_later_file_overrides_an_earlier_one(ops_file):
    files = [ops_file(BLOCK_MIX), ops_file(BLOCK_MIX.replace("size(x) * E", "7"), "later.yml")]
    assert graphkit.analyze(block_mix(), ops=files).total() == 7


@pytest.mark.parametrize("cost", ["", "macs: ", "macs: , flops: 12"])
def test_no_cost_is_assumed_but_the_shapes_serve(ops_file, cost):
    model = parsed("g (float[2,4] x, float[4,3] w) => (float[] y) { t = Op(x)\n y = MatMul(t, w) }")
    found = graphkit.analyze(model, ops=ops_file(f"ops: [{{op: Op, inputs: {{x: }}, outputs: {{y: x}}, {cost}}}]"))
    assert (found.status, found.total()) == ("incomplete", 24)
    assert re.search("my_ops.yaml.*'Op'.*'macs'", found.to_dict()["uncounted"][0]["reason"])


@pytest.mark.parametrize(
    ("inputs", "output", "shape"),
    [
        ("{x: [..., A, B], w: [..., B, C]}", "[..., A, C]", [2, 7, 3, 5]),
        ("{x: [N, ..., 2 * H - 2]}", "[H, ..., N]", [4, 1, 3, 2]),
        ("{x: [_, 1, _, attrs.k * G]}", "[G]", [3]),
        ("{x: , w: }", '["min(x[0], w[-1])", rank(x), prod(attrs.ks), "ceil_div(attrs.ks[1], 2)"]', [2, 4, 15, 3]),
        ("{x: [A, B, C, D], w: [C + 4, D, E]}", "[]", []),
        ("{x: , w: , n: }", "['value(n)[1]', attrs.missing]", [9, 11]),
    ],
)
def test_patterns(report, inputs, output, shape):
    tensors = {"x": (2, 1, 3, 6), "w": (7, 6, 5), "n": np.array([8, 9])}
    entry = f"inputs: {inputs}, outputs: {{y: {output}}}, macs: 0, attrs: {{missing: 11, k: 99}}"
    assert report(entry, tensors, stored=["n"], k=2, ks=[3, 5])["tensors"]["y"]["shape"] == shape


def test_an_omitted_input_is_empty_and_binds_nothing(report):
    entry = "inputs: {b: [D], x: [N, D]}, outputs: {y: [D]}, macs: N * D, flops: 2 * N * D + size(b), dtypes: {y: x}"
    assert report(entry, {"b": (4,), "x": (3, 4)})["totals"]["flops"] == 28
    assert report(entry, {"": None, "x": (3, 4)})["totals"]["flops"] == 24


def test_a_size_that_the_data_decides(report):
    found = report("inputs: {x: [N, 4]}, outputs: {y: [data(N), 4]}, macs: size(y)", {"x": (9, 4)})
    ((name, symbol),) = found["symbols"].items()
    assert (symbol["max"], at(found["totals"]["macs"], **{name: 5})) == (9, 20)


def test_settings_and_quantized_weights(report):
    inputs = {"x": (2,), "w": np.ones(6, np.int8), "scale": np.ones(3, np.float32)}
    entry = "inputs: {x: , w: , s: }, outputs: {y: x}, macs: 0, settings: s, quantized: [w]"
    assert report(entry, inputs, stored=["w", "scale"])["totals"]["params"] == 6


def test_an_input_of_unknown_shape_leaves_the_node_uncounted(report):
    found = report("inputs: {x: [..., D]}, outputs: {y: [..., D]}, macs: D", {"x": None})
    assert "--shape" in found["uncounted"][0]["reason"]


@pytest.mark.parametrize(
    ("old", "new", "key", "words"),
    [
        ("macs:", "mac:", "mac", "Did you mean 'macs'"),
        ("size(x) * E", "size(x) * F", "macs", "no size or tensor 'F'"),
        ("size(x) * E", "size(x) / 2", "macs", "write // to divide"),
        ("size(x) * E", "x * E", "macs", "write size(x)"),
        ("size(x) * E", "size(E)", "macs", "takes a tensor"),
        ("size(x) * E", "sizes(x)", "macs", "Did you mean 'size'"),
        ("size(x) * E", "__import__('os').getcwd()", "macs", "cannot read"),
        ("size(x) * E", "1.5", "macs", "an integer or a formula"),
        ("E * attrs.repeat", "min(D, E)", "outputs", "needs quotes"),
        ("E * attrs.repeat", "...", "outputs", "only one `...`"),
        ("x: [..., D]", "x: [D]", "outputs", "no input has"),
        ("[D, E]", "[D, E * F]", "inputs", "does not determine E and F"),
        ("[D, E]", "[D, E * E]", "inputs", "does not determine E"),
        ("[D, E]", "[D, x]", "inputs", "both a size and a tensor"),
        ("[D, E]", "D", "inputs", "must be a list"),
        ("{y: float16}", "{y: flot16}", "dtypes", "Did you mean 'float16'"),
        ("{y: float16}", "{z: float16}", "dtypes", "no output 'z'"),
        ("dtypes: {y: float16}", "same_as: Relu", "inputs", "keep one"),
        ("dtypes: {y: float16}", "attrs: {a: {b: 1}}", "attrs", "must be a number"),
        ("outputs: {y: [..., E * attrs.repeat]}", "", "outputs", "missing"),
        ("BlockMix2", "BlockMix", "op", "twice"),
        ("acme", "{a: b}", "domain", "a name"),
    ],
)
def test_a_mistake_is_found_on_loading(ops_file, old, new, key, words):
    with pytest.raises(UsageError, match=f"my_ops.yaml.*'BlockMix'.*key '{key}'.*{re.escape(words)}"):
        load_operators([ops_file(BLOCK_MIX.replace(old, new))])


@pytest.mark.parametrize(
    ("old", "new", "key", "words"),
    [
        ("attrs.repeat", "attrs.repaet", "outputs", "it has 'repeat'"),
        ("size(x) * E", "attrs.heads", "macs", "no attribute 'heads'"),
        ("size(x) * E", "D - E", "macs", "negative"),
        ("size(x) * E", "D // (E - 5)", "macs", "divides by zero"),
        ("size(x) * E", "x[3]", "macs", "no element 3"),
        ("[D, E]", "[E, D]", "inputs", "4 and 5 differ"),
        ("[D, E]", "[D, E, 1]", "inputs", "3 axes"),
    ],
)
def test_a_mistake_that_takes_a_model_to_find(ops_file, old, new, key, words):
    with pytest.raises(GraphkitError, match=f"my_ops.yaml.*'BlockMix'.*key '{key}'.*{re.escape(words)}"):
        graphkit.analyze(block_mix(), ops=ops_file(BLOCK_MIX.replace(old, new)))


def test_every_output_must_be_declared(report):
    with pytest.raises(UsageError, match="has 2 outputs, but it lists 1"):
        report("inputs: {x: }, outputs: {y: x}, macs: 0", {"x": (2,)}, outputs=["y", "z"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    text = BLOCK_MIX.replace("macs", "MACs").replace("ops", "Ops").replace("\n", "\r\n")
    (tmp_path / "ops.yaml").write_bytes(text.encode(encoding))
    assert graphkit.analyze(block_mix(), ops=tmp_path / "ops.yaml").total() == 120


WORDS = """
    ... D E x w y _ 0 -1 2 1e3 ** // % * + - [] {} null true '' size(y) rank(w) value(x) data(D) prod(w) prod(D) x[9]
    D[0] attrs attrs.repeat attrs.repeat[0] 9**99 Relu MatMul Loop BlockMix op same_as attrs flops settings inputs
"""


def mutated(seed):
    rng = random.Random(seed)
    start = BLOCK_MIX if seed % 4 else "ops:\n  - op: BlockMix\n    same_as: MatMul\n    attrs: {a: 1}\n"
    tokens = re.split(r"([\w.*]+(?:\(x\))?)", start)
    for _ in range(rng.choice([1, 1, 2, 3])):
        tokens[rng.randrange(1, len(tokens), 2)] = rng.choice(WORDS.split())
    return "".join(tokens)


@pytest.mark.filterwarnings("ignore::graphkit.GraphkitWarning")
def test_a_mangled_file_gives_a_count_or_a_message(ops_file, seeds=range(400)):
    counted = 0
    for seed in seeds:
        try:
            found = graphkit.analyze(block_mix(("n", 3, 4)), ops=ops_file(mutated(seed))).to_dict()
        except GraphkitError as error:
            assert "my_ops.yaml" in str(error), mutated(seed)
        else:
            counted += not found["uncounted"]
            assert not any("Error" in each["reason"] for each in found["uncounted"]), mutated(seed)
    assert counted > 10


def test_flops_alone_declare_an_operator_without_macs(report):
    with pytest.warns(GraphkitWarning, match="none of the `flops` are MACs"):
        found = report("inputs: {x: }, outputs: {y: x}, flops: 3 * size(x)", {"x": (2, 4)})
    assert (found["status"], found["totals"]["macs"], found["totals"]["flops"]) == ("exact", 0, 24)


def test_the_inputs_need_not_be_listed(report):
    entry = "outputs: {y: [2, 3]}, macs: 5"
    assert report(entry, {"x": np.ones(2, np.float16)})["tensors"]["y"] == {"dtype": "float16", "shape": [2, 3]}
    with pytest.raises(UsageError, match=r"'dtypes'.*no input to take a type from"):
        report(entry, {})
