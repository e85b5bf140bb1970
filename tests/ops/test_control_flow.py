"""If, Loop and Scan. One MatMul of [2,4] by [4,4] takes 32 MACs."""

import numpy as np
import pytest

from graphkit.errors import ShapeError
from tests.helpers import at, parsed, random, run_onnx
from tests.ops.oracle import report_of

W = random(4, 4)
X = random(2, 4)


def model_of(text, **initializers):
    numbers = {"zero": np.int64(0), "one": np.int64(1), "yes": np.True_, "axis0": np.array([0]), "w": W}
    return parsed(text, **{name: data for name, data in numbers.items() if name in text} | initializers)


def macs(report):
    assert report["status"] != "incomplete", report["uncounted"]
    return report["totals"]["macs"]


def shape(report, name="y"):
    return report["tensors"][name]["shape"]


def data_symbol(report):
    (name,) = (name for name, symbol in report["symbols"].items() if symbol["origin"] == "data")
    return name


def branches(then, otherwise, inputs="bool cached, float[2,4] x", before="", after="y = Identity(z)"):
    return model_of(f"""g ({inputs}) => (y) {{ {before}
        [choose] z = If(cached) <then_branch = a () => (p) {{ {then} }}, else_branch = b () => (q) {{ {otherwise} }}>
        {after} }}""")


def test_equal_branches_count_once():
    assert macs(report_of(branches("p = MatMul(x, w)", "q = MatMul(x, w)"))) == 32


def test_a_condition_that_is_an_input_keeps_its_name():
    model = branches("[copy] p = Identity(x)", "[fc] q = MatMul(x, w)")
    report = report_of(model)
    assert [at(macs(report), cached=taken) for taken in (0, 1)] == [32, 0]
    assert {"choose/then_branch/copy", "choose/else_branch/fc"} <= {node["path"] for node in report["nodes"]}
    assert [macs(report_of(model, values={"cached": taken})) for taken in (False, True)] == [32, 0]


def test_sizes_after_an_if_follow_its_condition():
    computed = "s = ReduceSum<keepdims=0>(x) cached = Cast<to=9>(s)"
    model = branches("p = Concat<axis=0>(x, x)", "q = Identity(x)", "float[2,4] x", computed, "y = MatMul(z, w)")
    report = report_of(model)
    name = data_symbol(report)
    assert (report["symbols"][name]["min"], report["symbols"][name]["max"]) == (0, 1)
    assert [at(macs(report), **{name: taken}) for taken in (0, 1)] == [32, 64]


def test_a_condition_on_a_size_needs_no_symbol_of_its_own():
    test = "n = Shape<end=1>(x) cached = Greater(n, one)"
    report = report_of(branches("p = MatMul(x, w)", "q = Identity(x)", "float[N,4] x", test))
    assert list(report["symbols"]) == ["N"]
    assert [at(macs(report), N=size) for size in (1, 2, 5)] == [0, 32, 80]


def test_a_shape_that_a_branch_stores_is_known_after_it():
    model = branches(
        "p = Constant<value_ints=[3, 4]>()",
        "q = Constant<value_ints=[5, 4]>()",
        after="ones = ConstantOfShape(z) y = MatMul(ones, w)",
    )
    assert [at(macs(report_of(model)), cached=taken) for taken in (0, 1)] == [80, 48]
    assert macs(report_of(model, values={"cached": True})) == 48


def test_branches_of_different_rank_need_a_value():
    model = branches("p = Unsqueeze(x, axis0)", "q = Identity(x)", after="y = MatMul(z, w)")
    assert "--value" in report_of(model)["uncounted"][0]["reason"]
    assert shape(report_of(model, values={"cached": True})) == [1, 2, 4]


def test_a_branch_that_is_not_taken_may_contradict_the_shapes():
    model = branches("p = MatMul(w, x)", "q = MatMul(x, w)")
    assert macs(report_of(model, values={"cached": False})) == 32
    with pytest.raises(ShapeError, match=r"\[4, 4\] and \[2, 4\]"):
        report_of(model, values={"cached": True})


def test_a_merged_decoder_has_one_formula_for_both_steps():
    attend = "{k}t = Transpose({k}) {out} = MatMul(x, {k}t)"
    model = branches(
        "all = Concat<axis=0>(past, x) " + attend.format(k="all", out="p"),
        attend.format(k="x", out="q"),
        "bool[1] cached, float[S,4] x, float[past_len,4] past",
    )
    formula = macs(report_of(model))
    assert at(formula, cached=0, S=5, past_len=0) == 5 * 5 * 4
    assert at(formula, cached=1, S=1, past_len=7) == 8 * 4
    assert macs(report_of(model, values={"cached": True}, dims={"S": 1, "past_len": 7})) == 8 * 4


def loop(
    body, inputs="float[2,4] x", limit="m", before="", after="y = Identity(z)", going="c2 = Identity(c)", **stored
):
    return model_of(
        f"""g ({inputs}) => (y) {{ {before}
        [repeat] z = Loop({limit}, yes, x) <body = b (int64 i, bool c, h) => (c2, h2) {{ {body} {going} }}>
        {after} }}""",
        **stored,
    )


@pytest.mark.parametrize("trips", [0, 1, 5, 10**10])
def test_known_trips_multiply_the_body(trips):
    report = report_of(loop("h2 = MatMul(h, w)", m=np.int64(trips)))
    assert (macs(report), shape(report), report["totals"]["params"]) == (32 * trips, [2, 4], 16)


def test_trips_that_are_an_input_keep_its_name():
    assert at(macs(report_of(loop("h2 = MatMul(h, w)", "float[2,4] x, int64 m"))), m=7) == 7 * 32


def test_trips_that_data_decide_are_a_bounded_symbol():
    going = "s = ReduceSum<keepdims=0>(h2) c2 = Cast<to=9>(s)"
    report = report_of(loop("h2 = MatMul(h, w)", going=going, m=np.int64(9)))
    name = data_symbol(report)
    assert (report["symbols"][name]["node"], report["symbols"][name]["max"]) == ("repeat", 9)
    assert at(macs(report), **{name: 4}) == 4 * 32


GROWING = "p = MatMul(h, w) h2 = Concat<axis=0>(p, x)"


def test_a_cost_that_changes_is_summed_over_known_trips():
    model = loop(GROWING, m=np.int64(4))
    assert macs(report_of(model)) == 32 * (1 + 2 + 3 + 4)
    assert shape(report_of(model)) == list(run_onnx(model, {"x": X})[0].shape)
    assert at(macs(report_of(loop(GROWING, "float[N,4] x", m=np.int64(4)))), N=2) == 32 * (1 + 2 + 3 + 4)


@pytest.mark.parametrize("given", [{"inputs": "float[2,4] x, int64 m"}, {"m": np.int64(10**8)}])
def test_a_cost_that_changes_over_unknown_or_too_many_trips_is_uncounted(given):
    report = report_of(loop(GROWING, **given))
    assert report["status"] == "incomplete"
    assert all("from trip to trip" in entry["reason"] for entry in report["uncounted"])
    assert at(shape(report)[0], m=10**8) == 2 * 10**8 + 2


def test_a_contradiction_in_a_body_that_runs_is_an_error():
    with pytest.raises(ShapeError, match="MatMul"):
        report_of(loop("h2 = MatMul(w, h)", m=np.int64(2)))


def test_a_branch_on_the_trips_number_is_counted_trip_by_trip():
    body = """early = Less(i, three)
        h2 = If(early) <then_branch = a () => (p) { p = MatMul(h, w) }, else_branch = e () => (q) { q = Relu(h) }>"""
    assert macs(report_of(loop(body, m=np.int64(10), three=np.int64(3)))) == 3 * 32


def test_a_branch_on_a_trips_data_is_a_symbol_for_each_of_a_few_trips():
    body = """s = ReduceSum<keepdims=0>(h) t = Cast<to=9>(s)
        h2 = If(t) <then_branch = a () => (p) { p = MatMul(h, w) }, else_branch = e () => (q) { q = Relu(h) }>"""
    assert at(macs(report_of(loop(body, m=np.int64(3)))), taken_1=1, taken_2=0, taken_3=1) == 2 * 32
    assert report_of(loop(body, m=np.int64(5000)))["status"] == "incomplete"


def test_counting_goes_on_after_an_unknown_operator_that_a_body_declares():
    text = """g (float[2,4] x) => (y) { y = Loop(m, "", x) <body = b (int64 i, bool c, h) => (c2, h2) <float[2,4] p> {
        p = acme.Mystery(h) h2 = MatMul(p, w) c2 = Identity(c) }> }"""
    report = report_of(parsed(text, domains={"acme": 1}, w=W, m=np.int64(3)))
    assert (report["status"], report["totals"]["macs"]) == ("incomplete", 3 * 32)


def test_nested_loops_multiply_and_may_use_the_outer_counter():
    body = "h2 = Loop({}, yes, h) <body = n (int64 j, bool d, k) => (d2, k2) {{ k2 = MatMul(k, w) d2 = Identity(d) }}>"
    assert macs(report_of(loop(body.format("m"), m=np.int64(10**4)))) == 32 * 10**8
    assert macs(report_of(loop(body.format("i"), m=np.int64(5)))) == 32 * (0 + 1 + 2 + 3 + 4)


def counting(update, test, inputs="float[N,4] x", **stored):
    """`k = first; while test(k, n): x = x @ w; k = update(k, step)`, where `n` is x's length."""
    return model_of(
        f"""g ({inputs}) => (y, last) {{
        size = Shape(x) n = Gather(size, zero) starts = {test}(first, n)
        y, last = Loop("", starts, x, first) <body = b (int64 i, bool c, float[?,4] h, int64 k) => (c2, h2, k2) {{
            h2 = MatMul(h, w) k2 = {update}(k, step) c2 = {test}(k2, n) }}> }}""",
        **{name: np.int64(number) for name, number in stored.items()},
    )


@pytest.mark.parametrize("test", ["Less", "LessOrEqual", "Greater"])
@pytest.mark.parametrize("size", [1, 2, 3, 4, 9, 10])
def test_a_while_loop_with_a_counter_gives_a_formula(test, size):
    first, step = (8, -3) if test == "Greater" else (2, 3)
    model = counting("Add", test, first=first, step=step)
    trips = (run_onnx(model, {"x": random(size, 4)})[1] - first) // step
    assert at(macs(report_of(model)), N=size) == macs(report_of(model, dims={"N": size})) == trips * size * 16


def test_a_counter_that_doubles_is_followed():
    assert macs(report_of(counting("Mul", "Less", "float[100,4] x", first=1, step=2))) == 7 * 100 * 16


COLLECTING = """g (float[T,2,4] x) => (y) {
    size = Shape(x) n = Gather(size, zero) none = SequenceEmpty()
    rows = Loop(n, yes, none) <body = b (int64 i, bool c, seq(float[?,?,?]) s) => (c2, s2) {
        start = Unsqueeze(i, axis0) end = Add(start, one) row = Slice(x, start, end, axis0)
        p = MatMul(row, w) s2 = SequenceInsert(s, p) c2 = Identity(c) }>
    all = ConcatFromSequence<axis=0>(rows) y = MatMul(all, w) }"""


def test_a_sequence_that_a_loop_fills_has_its_trips_for_a_length():
    report = report_of(model_of(COLLECTING))
    assert (macs(report), shape(report)) == ("64*T", ["T", 2, 4])
    fixed = report_of(model_of(COLLECTING), dims={"T": 3})
    assert {name: at(total, T=3) for name, total in report["totals"].items()} == fixed["totals"]


def test_a_loops_rows_are_stacked():
    model = model_of(
        """g (float[2,4] x, int64 m) => (y) {
        y = Loop(m, "") <body = b (int64 i, bool c) => (c2, p) { p = MatMul(x, w) c2 = Identity(c) }> }"""
    )
    assert [at(size, m=3) for size in shape(report_of(model))] == [3, 2, 4]


def test_a_scan_multiplies_its_body_by_the_scanned_length():
    model = model_of("""g (float[2,4] h0, float[2,T,4] x) => (last, y) {
        last, y = Scan(h0, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
            body = b (h, row) => (h2, p) { p = MatMul(row, w) h2 = Add(h, p) }> }""")
    report = report_of(model)
    assert (macs(report), shape(report), shape(report, "last")) == ("32*T", [2, 4, "T"], [2, 4])


def test_a_scan_over_stored_flags_counts_the_branches_that_they_pick():
    text = """g (float[2,4] x) => (y) { y = Scan(x, flags) <num_scan_inputs=1, body = b (h, flag) => (h2) {
        h2 = If(flag) <then_branch = a () => (p) { p = MatMul(h, w) },
                       else_branch = e () => (q) { q = Relu(h) }> }> }"""
    assert macs(report_of(model_of(text, flags=np.array([True, False, True, True])))) == 3 * 32


LIMITED_BY_INPUT = """g (float[2,4] x, int64 n) => (y) { y = Loop(n, , x) <body = b (int64 i, bool k, h) => (on, next) {
    on = Identity(k) a = MatMul(h, w) next = Concat <axis = 0> (a, x) }> }"""


def test_a_limit_that_is_an_input_is_the_trips():
    report = report_of(parsed(LIMITED_BY_INPUT.replace("Concat <axis = 0>", "Add"), w=random(4, 4)))
    assert (report["totals"]["macs"], report["symbols"]["n"]["min"]) == ("32*n", 0)


def test_trips_given_as_a_dim_are_followed_one_by_one():
    report = report_of(parsed(LIMITED_BY_INPUT, w=random(4, 4)), dims={"n": 3})
    assert (report["status"], report["totals"]["macs"]) == ("exact", (2 + 4 + 6) * 16)


def test_a_condition_of_any_rank_names_its_symbol_and_a_dim_picks_its_branch():
    text = """g (float[2,4] x, bool[1,1] flat) => (y) { r = If(flat) <then_branch = t () => (a) { a = Reshape(x, s) },
        else_branch = e () => (b) { b = Identity(x) }> y = Relu(r) }"""
    model = parsed(text, s=np.array([-1]))
    assert list(report_of(model)["symbols"]) == ["flat"]
    assert report_of(model, dims={"flat": 1})["tensors"]["y"]["shape"] == [8]
