import numpy as np
import pytest

from graphkit.passes.fuse import Fuse
from graphkit.passes.verify import Verify
from tests.helpers import random, rewritten, run_onnx
from tests.passes.fusion.fusing import feeds_for, fused, model_of

QKV = "float[B,4,L,8] q, float[B,4,S,8] k, float[B,4,S,6] v"
MASKS = ", bool[B,1,1,S] keep, bool[L,S] band, float[4,L,S] bias"
KT = "Transpose<perm=[0,1,3,2]>(k)"
SCORES = f"s = MatMul(q, {KT});"


def attended(scores, inputs=QKV + MASKS, outputs="y", **more):
    return model_of(inputs, SCORES + f"p = Softmax({scores}); y = MatMul(p, v)", outputs, **more)


def assert_whole(result):
    assert result.ops["Attention"] == 1 and not result.ops.keys() & {"Softmax", "MatMul", "Einsum"}, result.log


@pytest.mark.parametrize(
    ("body", "scale"),
    [
        (SCORES + "y = MatMul(Softmax(s), v)", 1),
        (SCORES + "y = MatMul(Softmax(Div(s, #4)), v)", 0.25),
        (f"y = MatMul(Softmax(MatMul(Mul(q, #0.5), Mul(#0.5, {KT}))), v)", 0.25),
        ("y = MatMul(Softmax(MatMul(Neg(q), Transpose<perm=[0,1,3,2]>(Div(k, #-2)))), v)", 0.5),
        (SCORES + "y = MatMul(Dropout(Softmax(Sub(s, ReduceMax(s, #[-1])))), v)", 1),
        (SCORES + "y = MatMul(Softmax(Mul(Tanh(Div(s, #6)), #3)), v)", 0.5),
        ('y = Einsum<equation="...ij,...jd->...id">(Softmax(Einsum<equation="bhid,bhjd->bhij">(q, k)), v)', 1),
        ('y = Einsum<equation="bhjd,bhji->bhid">(v, Softmax<axis=2>(Einsum<equation="bhid,bhjd->bhji">(q, k)))', 1),
        ("y = MatMul(Transpose<perm=[0,1,3,2]>(Softmax<axis=2>(MatMul(k, Transpose<perm=[0,1,3,2]>(q)))), v)", 1),
    ],
)
def test_spellings_become_one_node(body, scale):
    result = fused(model_of(QKV, body))
    assert result.ops == {"Attention": 1} and result.attrs("Attention")["scale"] == pytest.approx(scale)


@pytest.mark.parametrize(
    "scores",
    [
        "Mul(s, #-0.3)",
        "Add(s, bias)",
        "Sub(s, bias)",
        "Mul(Add(bias, s), #0.3)",
        "Mul(s, Slice(bias, #[0,0], #[1,1], #[1,2]))",
        "Add(s, Where(keep, #0, #lowest))",
        "Add(Add(s, bias), Mul(Sub(#1, Cast<to=1>(keep)), #lowest))",
        "Add(s, Mul(Sub(#1, Cast<to=1>(keep)), #-10))",
        "Where(keep, s, #lowest)",
        "Where(keep, #-1e9, s)",
        "Where(keep, Add(s, bias), #-1e9)",
        "Where(band, Where(keep, s, #-1e4), #-1e4)",
        "Where(Expand(keep, Shape(s)), s, Expand(#lowest, Shape(s)))",
        "Add(Where(band, s, #lowest), Where(keep, #0, #-100))",
        "Max(Add(Add(s, Where(band, #0, #lowest)), Where(keep, #0, #lowest)), #lowest)",
        "Reshape(Add(Reshape(s, Concat<axis=0>(#[-1,2,2], Shape<start=2>(s))),"
        " Unsqueeze(Slice(bias, #[0], #[2]), #[1])), Shape(s))",
    ],
)
def test_scales_and_masks_with_rows_that_are_wholly_masked(scores):
    assert_whole(fused(attended(scores)))


@pytest.mark.parametrize(
    "probabilities",
    [
        "p = Softmax(Add(s, Where(keep, #0, #-inf))); w = Where(IsNaN(p), #0, p)",
        "p = Softmax(Add(s, Where(keep, #0, #lowest))); w = Where(IsNaN(p), #0, p)",
        "w = Where(keep, #0, Softmax(Where(keep, #lowest, s)))",
        "w = Where(Not(keep), #0, Softmax(Where(Not(keep), #-1e4, s)))",
        "w = Mul(Softmax(s), #2)",
    ],
)
def test_guards(probabilities):
    result = fused(model_of(QKV + MASKS, SCORES + probabilities + "; y = MatMul(w, v)"))
    assert_whole(result)
    assert "NaN" not in result.log


def test_an_unguarded_row_of_infinities_gives_zeros_and_the_log_says_so():
    model = attended("Where(keep, s, #-inf)")
    result, run = rewritten(model, Fuse(opset=23))
    (old,), (new,) = (run_onnx(each, feeds_for(model)) for each in (model, result))
    assert np.isnan(old[0]).all() and "gave NaN" in " ".join(run.steps[0].notes)
    np.testing.assert_allclose(new, np.nan_to_num(old), atol=1e-5)


@pytest.mark.parametrize("shape", ["S", "L,1", "1,S", "B,1,1,1", "C,1,L,S", "1,1,1,L,S"])
def test_masks_that_the_kernel_cannot_broadcast(shape):
    assert_whole(fused(attended("Add(s, m)", f"{QKV}, float[{shape}] m"), sizes=({}, {"C": 1})))


def test_a_mask_whose_batch_has_another_name():
    inputs = "float[B,L,8] q, float[B,8,S] k, float[B,S,6] v, float[C,1,S] m"
    assert_whole(fused(model_of(inputs, "y = MatMul(Softmax(Add(MatMul(q, k), m)), v)"), sizes=({}, {"C": 1})))


def test_probabilities_that_are_read_elsewhere():
    body = SCORES + "p = Softmax(Add(s, bias)); z = ReduceMean(p, #[1]); y = MatMul(p, Relu(v))"
    assert_whole(fused(model_of(QKV + MASKS, body, "y, p, z")))


def test_probabilities_of_a_dynamic_length_keep_a_shape_that_onnx_can_check():
    body = SCORES + "p = Softmax(s); y = MatMul(p, v); z = Concat<axis=0>(p, Reshape(other, #[0,0,0,5]))"
    assert_whole(fused(model_of(QKV + ", float[B,4,L,5] other", body, "y, z"), sizes=({},)))


def test_packed_values_whose_width_onnx_cannot_infer():
    body = "k = Reshape(x, Abs(Shape(x))); h = Transpose<perm=[0,2,1,3]>(Reshape(k, #[0,0,4,2]));"
    body += "s = MatMul(h, Transpose<perm=[0,1,3,2]>(h)); o = Transpose<perm=[0,2,1,3]>(MatMul(Softmax(s), h));"
    result = fused(model_of("float[B,L,8] x", body + "y = MatMul(Reshape(o, #[0,0,8]), w)", w=random(8, 2)))
    assert result.attrs("Attention")["q_num_heads"] == 4


def test_heads_stay_packed():
    def heads(name, perm):
        return f"Transpose<perm={perm}>(Reshape({name}, #[0,0,4,2]))"

    body = f"p = Softmax(MatMul({heads('q', [0, 2, 1, 3])}, {heads('k', [0, 2, 3, 1])}));"
    body += f"y = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(p, {heads('v', [0, 2, 1, 3])})), #[0,0,8])"
    result = fused(model_of("float[B,L,8] q, float[B,S,8] k, float[B,S,8] v", body))
    assert result.ops == {"Attention": 1} and result.attrs("Attention")["q_num_heads"] == 4


@pytest.mark.parametrize(
    "inputs",
    [
        "float[L,8] q, float[8,S] k, float[S,6] v",
        "float[B,L,8] q, float[B,8,S] k, float[B,S,6] v",
        "float[B,4,L,8] q, float[B,1,8,S] k, float[B,1,S,6] v",
        "float[B,4,L,8] q, float[1,4,8,S] k, float[S,6] v",
        "float[1,4,L,8] q, float[B,4,8,S] k, float[B,4,S,6] v",
        "float[B,4,L,8] q, float[C,4,8,S] k, float[C,4,S,6] v",
        "float[B,2,3,L,8] q, float[B,2,1,8,S] k, float[B,2,1,S,6] v",
        "float[B,C,3,L,8] q, float[B,C,3,8,S] k, float[B,C,3,S,6] v",
    ],
)
def test_ranks_and_broadcasting(inputs):
    model = model_of(inputs, "y = MatMul(Softmax(MatMul(q, k)), v)")
    assert_whole(fused(model, sizes=({}, {"C": 1}, {"B": 1})))


@pytest.mark.parametrize(("axis", "kv_heads"), [(2, 2), (1, 4)])
def test_heads_are_grouped_only_if_neighbours_share(axis, kv_heads):
    repeats = [1, 1, 1, 1, 1]
    repeats[axis] = 2
    body = "".join(f"{n} = Reshape(Expand(Unsqueeze({n}0, #[{axis}]), #{repeats}), #[0,4,-1,8]);" for n in "kv")
    inputs = "float[B,4,L,8] q, float[B,2,S,8] k0, float[B,2,S,8] v0"
    result = fused(model_of(inputs, body + SCORES + "y = MatMul(Softmax(s), v)"))
    assert_whole(result)
    assert (result.ops == {"Attention": 1}) == (kv_heads == 2)


@pytest.mark.parametrize("mask", ["bias", "Where(band, #0, #-100)"])
def test_grouped_heads_that_are_stacked_in_the_rows(mask):
    inputs = "float[B,4,3,8] q, float[B,2,8,5] k, float[B,2,5,6] v, float[4,3,5] bias, bool[3,5] band"
    body = f"s = Reshape(MatMul(Reshape(q, #[0,2,6,8]), k), #[0,4,3,5]); p = Softmax(Add(s, {mask}));"
    result = fused(model_of(inputs, body + "y = Reshape(MatMul(Reshape(p, #[0,2,6,5]), v), #[0,4,3,6])"))
    assert_whole(result)
    assert not result.ops.keys() & {"Reshape", "Expand"}


def test_constants_and_masks_that_take_their_type_from_the_scores():
    assert_whole(fused(attended("Add(Div(s, Sqrt(CastLike(#8, s))), CastLike(band, s))")))


def test_a_cache_whose_length_the_mask_reads():
    inputs = "float[B,4,L,8] q, float[B,4,L,8] k1, float[B,4,L,8] v1, float[B,4,P,8] k0, float[B,4,P,8] v0"
    body = "k = Concat<axis=2>(k0, k1); v = Concat<axis=2>(v0, v1); z = Neg(k);" + SCORES
    body += "y = MatMul(Softmax(Add(s, Slice(slopes, #[0], Shape<start=2, end=3>(k)))), v)"
    result = fused(model_of(inputs, body, "y, k, v, z", slopes=random(9)))
    assert_whole(result)
    assert result.node("Attention").input[4:] == ["k0", "v0"] and result.node("Attention").output == ["y", "k", "v"]


@pytest.mark.parametrize(
    "body",
    [
        SCORES + "y = MatMul(Cast<to=10>(Softmax(Cast<to=1>(Add(Mul(s, #0.25), bias)))), v)",
        f"y = MatMul(Cast<to=10>(Softmax(MatMul(Cast<to=1>(q), Cast<to=1>({KT})))), v)",
        SCORES + "y = MatMul(Softmax(Where(keep, s, #-65504)), v)",
        SCORES + "y = MatMul(Softmax(Add(s, Where(keep, #0, #-65504))), v)",
    ],
)
def test_float16(body):
    model = model_of((QKV + MASKS).replace("float", "float16"), body, dtype=np.float16)
    assert_whole(fused(model, tolerance=1e-2))


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        ("y = MatMul(Softmax<axis=2>(s), v)", "y", "does not run over the keys"),
        ("y = MatMul(Softmax<axis=1>(s), v)", "y", "does not run over the keys"),
        ("y = MatMul(Transpose<perm=[0,1,3,2]>(Softmax(s)), v)", "y", "does not run over the keys"),
        ("y = MatMul(v, Softmax(s))", "y", "does not run over the keys"),
        ("y = MatMul(Reshape(Softmax(Reshape(s, #[4,4,16])), #[4,4,4,4]), v)", "y", "Reshape"),
        ("y = MatMul(Transpose<perm=[1,0,2,3]>(Softmax(s)), v)", "y", "across the heads"),
        ("y = MatMul(Softmax(s), v)", "y, s", "used elsewhere"),
        ("y = MatMul(Softmax(Mul(s, q)), v)", "y", "from key to key"),
        ("y = MatMul(Softmax(Where(keep, s, #0)), v)", "y", "does not mask"),
        ("y = MatMul(Softmax(Add(Where(keep, s, #-1e4), q)), v)", "y", "beside another mask"),
        ("y = MatMul(Softmax(Tanh(Add(s, q))), v)", "y", "Tanh"),
        ("y = MatMul(Softmax(Max(s, #0)), v)", "y", "clipped"),
        ("y = MatMul(Softmax(Relu(s)), v)", "y", "do not come from"),
        ("y = MatMul(Add(Softmax(s), q), v)", "y", "Add"),
        ("y = MatMul(Where(keep, Softmax(s), #0), v)", "y", "Where"),
        ("p = Softmax(s); y = MatMul(p, Relu(p))", "y", "computed from its probabilities"),
        ("y = MatMul(Softmax(Cast<to=1>(Cast<to=10>(s))), v)", "y", "rounded to float16"),
    ],
)
def test_lookalikes_stay(body, outputs, reason):
    inputs = "float[4,4,4,4] q, float[4,4,4,4] k, float[4,4,4,4] v, bool[4,4] keep"
    result = fused(model_of(inputs, SCORES + body, outputs), sizes=({},))
    assert not result.ops["Attention"] and "Softmax node" in result.log and reason in result.log


@pytest.mark.parametrize(("axis", "count"), [("<axis=3>", 1), ("", 0)])
def test_an_old_softmax_spans_every_axis_from_its_own(axis, count):
    assert fused(model_of(QKV, SCORES + f"y = MatMul(Softmax{axis}(s), v)", opset=11)).ops["Attention"] == count


@pytest.mark.parametrize("fill", ["#-65504", "#-1e4"])
def test_a_filled_float16_row_stays_even_in_a_kernel_that_sums_in_float32(fill):
    inputs = "float16[2,3,16] x, bool[2,1,3,3] keep"
    body = f"""q = Transpose<perm=[0,2,1,3]>(Reshape(x, #[2,3,2,8]));
        p = Softmax(Where(keep, MatMul(q, Transpose<perm=[0,1,3,2]>(q)), {fill}));
        y = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(p, q)), #[2,3,16])"""
    model = model_of(inputs, body, dtype=np.float16)
    result = fused(model, tolerance=1e-2)
    assert_whole(result)
    inputs = feeds_for(model) | {"keep": np.zeros((2, 1, 3, 3), bool)}
    queries = result.node("Attention").input[0]
    result.model.graph.output.add(name=queries)
    assert not run_onnx(result.model, inputs)[1].any()


def test_verify_allows_zeros_for_the_nan_of_a_wholly_masked_row():
    model = attended(
        "Where(keep, s, #-inf)", "float[2,2,3,8] q, float[2,2,2,8] k, float[2,2,2,6] v, bool[2,1,3,2] keep"
    )
    assert np.isnan(run_onnx(model, feeds_for(model))[0]).any()
    _, run = rewritten(model, Fuse(opset=23), Verify())
    assert "largest difference" in run.steps[1].summary
