import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import GraphkitError, UsageError
from graphkit.formats.onnx.writer import whole_proto
from graphkit.passes.dynamic_batch import DynamicBatch
from graphkit.pipeline import Pipeline
from tests.helpers import cli, parsed, random, rewritten, run_onnx
from tests.passes.dynamic_batch.stacking import declared, opened

MICROSOFT = {"com.microsoft": 1}
both_batches = pytest.mark.parametrize("n", [1, 2])


def ops(model):
    return [node.op_type for node in model.graph.node]


def attention(n):
    """As nn.MultiheadAttention is exported: the batch merges with tokens, then with heads, then with tokens again."""
    text = f"""g (float[{n},5,8] x) => (float[{n},5,8] y) {{
        t = Transpose<perm = [1, 0, 2]>(x)
        rows = Reshape(t, flat)
        q = Gemm<transB = 1>(rows, w, b)
        split = Reshape(q, heads)
        h = Transpose<perm = [1, 0, 2]>(split)
        k = Transpose<perm = [1, 2, 0]>(split)
        scores = MatMul(h, k)
        biased = Add(scores, bias)
        p = Softmax(biased)
        mixed = MatMul(p, h)
        back = Transpose<perm = [1, 0, 2]>(mixed)
        tokens = Reshape(back, whole)
        y = Transpose<perm = [1, 0, 2]>(tokens) }}"""
    sizes = {"flat": [5 * n, 8], "heads": [5, 2 * n, 4], "whole": [5, n, 8]}
    return parsed(text, w=random(8, 8), b=random(8), bias=np.tile(random(2, 5, 5), (n, 1, 1)), **sizes)


@both_batches
def test_the_batch_goes_with_heads_or_tokens_as_later_nodes_need(n):
    model = attention(n)
    new = opened(model)
    assert ops(new).count("Transpose") == ops(model).count("Transpose")
    assert declared(new.graph.input[0]) == declared(new.graph.output[0]) == ["batch", 5, 8]
    assert graphkit.analyze(new, dims={"batch": 7 * n}).total() == 7 * n * (5 * 8 * 8 + 2 * 2 * 5 * 5 * 4)


@both_batches
def test_class_tokens_resize_sizes_and_slice_ends(n):
    text = f"""g (float[{n},2,3,3] x) => (float[{n},3,36] y) {{
        large = Resize<mode = "linear">(x, , , sizes)
        whole = Slice(large, zero, end)
        tokens = Reshape(whole, target)
        y = Concat<axis = 1>(token, tokens) }}"""
    token = np.tile(random(1, 1, 36), (n, 1, 1))
    opened(parsed(text, sizes=[n, 2, 6, 6], zero=[0], end=[n], target=[n, 2, 36], token=token))


@both_batches
def test_recurrent_states_that_are_stored_or_given(n):
    text = f"""g (float[{n},4,3] x, float[1,{n},2] h0, float[3] scale) => (float[4,1,{n},2] y, float[1,{n},2] h) {{
        scaled = Mul(x, scale)
        t = Transpose<perm = [1, 0, 2]>(scaled)
        y, h = LSTM<hidden_size = 2>(t, w, r, , , h0, c0) }}"""
    model = parsed(text, w=random(1, 8, 3), r=random(1, 8, 2), c0=np.tile(random(1, 1, 2), (1, n, 1)))
    new = opened(model, axes={"h0": 1, "scale": None})
    assert [declared(info) for info in new.graph.output] == [[4, 1, "batch", 2], [1, "batch", 2]]
    with pytest.raises(GraphkitError, match=r"3 in 'scale'.*`axes`"):
        rewritten(model, DynamicBatch())


def test_a_transpose_that_became_a_reshape_is_brought_back():
    text = """g (float[1,4,3] x) => (float[1,4,2] y) {
        t = Reshape(x, steps)
        states = GRU<hidden_size = 2>(t, w, r)
        y = Reshape(states, target) }"""
    new = opened(parsed(text, steps=[4, 1, 3], target=[1, 4, 2], w=random(1, 6, 3), r=random(1, 6, 2)))
    assert declared(new.graph.output[0]) == ["batch", 4, 2] and ops(new).count("Transpose") == 2


@both_batches
@pytest.mark.parametrize("opset", [11, 18])
def test_shape_arithmetic_beside_an_open_length(n, opset):
    text = f"""g (float[{n},seq,6] x) => (float[{n},?,3] y) {{
        cut = Slice(x, one, last, one, two)
        shape = Shape(cut)
        length = Gather(shape, one)
        target = Concat<axis = 0>(baked, length, two, three)
        heads = Reshape(cut, target)
        ones = ConstantOfShape<value = float[1] {{1}}>(target)
        joined = Concat<axis = 1>(ones, heads)
        y = Reshape(joined, rows) }}"""
    model = parsed(text, opset, one=[1], two=[2], three=[3], last=[99], baked=[n], rows=[n, -1, 3])
    for length in (2, 7):
        assert declared(opened(model, seq=length).graph.input[0]) == ["batch", "seq", 6]


@both_batches
def test_a_length_that_moves_to_another_axis_of_a_target(n):
    text = f"""g (float[{n},2,seq,3] x) => (float[{n},2,3,seq] y) {{
        length = Shape<start = 2, end = 3>(x)
        merged = Concat<axis = 0>(any, length, three)
        heads = Reshape(x, merged)
        turned = Transpose<perm = [0, 2, 1]>(heads)
        target = Concat<axis = 0>(front, length)
        y = Reshape(turned, target) }}"""
    opened(parsed(text, any=[-1], three=[3], front=[n, 2, 3]), seq=5)


@both_batches
def test_sizes_that_come_from_float_arithmetic(n):
    text = f"""g (float[{n},2,width] x) => (float[{n},?,2] y, float[{n},2,?] z) {{
        small = Resize(x, , scales)
        length = Shape<start = 2>(small)
        target = Concat<axis = 0>(baked, length, two)
        y = Reshape(small, target)
        real = Cast<to = 1>(length)
        scaled = Mul(real, factor)
        whole = Cast<to = 7>(scaled)
        sizes = Concat<axis = 0>(baked, two, whole)
        z = Resize(x, , , sizes) }}"""
    model = parsed(text, scales=np.float32([1, 1, 0.7]), baked=[n], two=[2], factor=np.float32(1.1))
    for width in (10, 30):
        opened(model, width=width)


def test_a_cache_may_be_empty():
    text = """g (float[1,2,past,3] cache, float[1,2,1,3] new) => (float[1,2,?,3] y) {
        length = Shape<start = 2, end = 3>(cache)
        merged = Concat<axis = 0>(two, length, three)
        heads = Reshape<allowzero = 1>(cache, merged)
        turned = Neg(heads)
        again = Unsqueeze(turned, zero)
        y = Concat<axis = 2>(again, new) }"""
    for past in (0, 4):
        opened(parsed(text, two=[2], three=[3], zero=[0]), past=past)


@both_batches
def test_indices_that_number_the_samples(n):
    text = f"""g (float[{n},3,4] x, int64[{n}] last) => (float[{n},4] a, float[{n},4] b, float[{n},3,4] c) {{
        rows = Flatten<axis = 2>(x)
        shifted = Add(last, offsets)
        a = Gather(rows, shifted)
        column = Unsqueeze(last, one)
        pairs = Concat<axis = 1>(numbers, column)
        b = GatherND(x, pairs)
        c = ScatterND(x, seconds, a) }}"""
    numbers = np.arange(n)[:, None]
    opened(
        parsed(text, offsets=3 * np.arange(n), one=[1], numbers=numbers, seconds=np.hstack([numbers, numbers * 0 + 1]))
    )


@both_batches
def test_a_mask_that_is_indexed_by_sample_and_an_open_position(n):
    text = f"""g (float[{n},seq] mask) => (float[{n},seq] y) {{
        length = Shape<start = 1>(mask)
        end = Squeeze(length)
        positions = Range(zero, end, one)
        starts = Mul(numbers, length)
        indices = Add(positions, starts)
        flat = Reshape(mask, any)
        y = Gather(flat, indices) }}"""
    opened(parsed(text, zero=0, one=1, numbers=np.arange(n)[:, None], any=[-1]), seq=5)


def test_a_squeezed_batch_comes_back_one_sample_after_another():
    text = """g (float[1,3,4] x) => (float[4] y, float total, float[1,2] fixed) {
        one = Squeeze(x)
        scores = Softmax<axis = 0>(one)
        y = Einsum<equation = "ij,ij->j">(scores, one)
        total = ReduceSum<keepdims = 0>(y)
        fixed = Constant<value = float[1,2] {1, 2}>() }"""
    new = opened(parsed(text))
    assert [declared(info) for info in new.graph.output] == [["4*batch"], ["batch"], ["batch", 2]]


@both_batches
def test_branches_loops_and_scans(n):
    text = f"""g (float[{n},2,3] x, bool flag) => (float[{n},6] y, float[3,{n},6] all, float[{n},2,3] sums) {{
        flat = If(flag) <
            then_branch = a () => (float[{n},6] r) {{ r = Reshape(x, target) }},
            else_branch = b () => (float[{n},6] s) {{ s = Identity(ones) }}>
        y, all = Loop(trips, , ones) <
            body = c (int64 i, bool go, float[{n},6] state) => (bool on, float[{n},6] next, float[{n},6] row) {{
                on = Identity(go)
                sum = Add(state, flat)
                next = Reshape(sum, target)
                row = Neg(state) }}>
        last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = d (float[{n},3] before, float[{n},3] item) => (float[{n},3] after, float[{n},3] out) {{
                after = Add(before, item)
                out = Identity(after) }}> }}"""
    model = parsed(text, target=[n, 6], ones=np.ones((n, 6), np.float32), start=np.ones((n, 3), np.float32), trips=3)
    for flag in (True, False):
        opened(model, given={"flag": np.array(flag)})


@both_batches
def test_sequences(n):
    text = f"""g (float[{n},4,3] x) => (float[4,{n},3] y, float[{n},3] z) {{
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        z = SequenceAt(parts, one)
        empty = SequenceEmpty()
        made = Loop(four, , empty) <
            body = c (int64 i, bool go, seq(float[{n},3]) so_far) => (bool on, seq(float[{n},3]) more) {{
                on = Identity(go)
                part = SequenceAt(parts, i)
                more = SequenceInsert(so_far, part) }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(made) }}"""
    opened(parsed(text, one=1, four=4))


def test_functions_and_a_branch_that_tests_for_a_size_of_one():
    text = """g (float[1,6,1] x) => (float[1,2,3] y) {
        size = Shape<start = 2>(x)
        is_one = Equal(size, one)
        flat = If(is_one) <
            then_branch = a () => (float[1,6] r) { r = Squeeze(x, two) },
            else_branch = b () => (float[1,6,1] s) { s = Identity(x) }>
        y = local.Heads(flat) }
        <domain: "local", opset_import: ["" : 18]>
        Heads (a) => (b) {
            target = Constant<value = int64[3] {1, 2, 3}>()
            b = Reshape(a, target) }"""
    opened(parsed(text, domains={"local": 1}, one=[1], two=[2]))


@both_batches
def test_quantized_models_keep_their_patterns(n):
    text = f"""g (float[{n},2,3] x) => (float[{n},6] y) {{
        q = QuantizeLinear<axis = 1>(x, scales, zeros)
        d = DequantizeLinear<axis = 1>(q, scales, zeros)
        y = Reshape(d, target) }}"""
    model = parsed(text, scales=np.float32([0.1, 0.02]), zeros=np.int8([0, 3]), target=[n, 6])
    assert ops(opened(model)) == ops(model)


@both_batches
def test_fused_operators(n):
    text = f"""g (float[{n},2,3,4] q, float[{n},3,8] x) => (float[{n},2,3,4] y, float[{n},3,8] z) {{
        turned = RotaryEmbedding(q, cos, sin, positions)
        y = Attention(turned, turned, q, mask)
        attended = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, , , mask)
        normed = com.microsoft.SkipLayerNormalization(attended, x, gain)
        z = com.microsoft.BiasGelu(normed, gain) }}"""
    stored = {"cos": random(5, 2), "sin": random(5, 2, seed=1), "gain": random(8)}
    repeated = {"positions": np.tile([0, 2, 4], (n, 1)), "mask": np.tile(random(1, 2, 3, 3), (n, 1, 1, 1))}
    new = opened(parsed(text, 23, domains=MICROSOFT, **stored, **repeated))
    assert {"RotaryEmbedding", "Attention", "MultiHeadAttention"} <= set(ops(new))


def test_an_operator_without_a_rule_is_decomposed():
    opened(parsed("g (float[1,2,3,3] x) => (float[1,2,3,3] y) { y = MeanVarianceNormalization<axes = [2, 3]>(x) }"))


@both_batches
def test_each_sample_gets_its_own_noise(n):
    text = f"""g (float[{n},4] x) => (float[{n},4] y, float[{n},4] z) {{
        noise = RandomNormal<shape = [{n}, 4]>()
        y = Add(x, noise)
        more = RandomUniformLike(zeros)
        z = Add(x, more) }}"""
    new, _ = rewritten(parsed(text, zeros=np.zeros((n, 4), np.float32)), DynamicBatch())
    for result in run_onnx(new, {"x": np.zeros((3, 4), np.float32)}):
        assert len(np.unique(result)) == 12


@both_batches
@pytest.mark.parametrize(
    ("node", "verb"),
    [
        ("ReduceMean(x)", "reduces"),
        ("ReduceSum(x, zero)", "reduces"),
        ("Softmax<axis = 0>(x)", "normalizes"),
        ("LayerNormalization<axis = 0>(x, gain)", "normalizes"),
        ("MeanVarianceNormalization<axes = [0]>(x)", "reduces"),
        ("Concat<axis = 0>(x, x)", "concatenates"),
        ("CumSum(x, first)", "accumulates"),
        ("Gather(x, first)", "indexes"),
        ("Gemm<transA = 1>(x, x)", "sums"),
        ("Gemm<transB = 1>(x, x)", "pairs"),
        ('Einsum<equation = "ik,jk->ij">(x, x)', "pairs"),
    ],
)
def test_mixing_samples_is_refused_by_name_and_changes_nothing(n, node, verb):
    text = f'g (float[{n},4] input) => (float[?,?] y) {{ x = Relu(input) ["culprit"] y = {node} }}'
    graph = graphkit.load(parsed(text, zero=[0], first=0, gain=random(4)))
    before = whole_proto(graph)
    with pytest.raises(GraphkitError, match=f"dynamic_batch: .*culprit.* {verb} .*mixes samples"):
        Pipeline([DynamicBatch()]).run(graph)
    assert whole_proto(graph) == before


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("y = Add(x, rows)", "treats each of the 2 samples differently, by 'rows'"),
        ("y = Reshape(x, odd)", "spreads the batch"),
        ("y = Gather(x, swapped)", "indexes across"),
        ("y = Slice(x, one, swapped_end)", "indexes across"),
        ("y, s, z = DynamicQuantizeLinear(x)", "one scale"),
        ("y = NonZero(x)", "NonZero"),
        ("i = Cast<to = 7>(x) y = Add(i, numbers)", "place in the batch"),
        ("y = other.Plugin(x)", "no batching rule"),
    ],
)
def test_other_refusals(nodes, reason):
    stored = {"rows": random(2, 3), "odd": [3, 2], "swapped": [1, 0], "one": [1], "swapped_end": [2]}
    model = parsed(f"g (float[2,3] x) => (y) {{ {nodes} }}", domains={"other": 1}, numbers=[[0], [1]], **stored)
    with pytest.raises(GraphkitError, match=reason):
        rewritten(model, DynamicBatch())


def test_a_branch_on_a_sample_is_refused():
    text = """g (float[1,3] x, bool[1] flag) => (float[1,3] y) {
        y = If(flag) <then_branch = a () => (float[1,3] r) { r = Neg(x) },
                      else_branch = b () => (float[1,3] s) { s = Abs(x) }> }"""
    with pytest.raises(GraphkitError, match="different branches"):
        rewritten(parsed(text), DynamicBatch())


@pytest.mark.parametrize("target", [[1, 6], [1, -1]])
def test_a_batch_that_is_only_declared_open_is_opened(target):
    opened(parsed("g (float[N,2,3] x) => (float[1,6] y) { y = Reshape(x, target) }", target=target), baked=1)


def test_an_open_batch_is_only_renamed():
    new, result = rewritten(parsed("g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }"), DynamicBatch(name="B"))
    assert declared(new.graph.input[0]) == declared(new.graph.output[0]) == ["B", 3]
    assert (result.steps[0].name, result.steps[0].summary[:26]) == ("dynamic_batch", "the batch was open already")


@pytest.mark.parametrize(
    "given", [{"inputs": {"x": random(2, 5, 8)}}, {"shapes": {"x": "2,5,8"}}, {"dims": {"batch": 2}}]
)
def test_given_shapes_and_real_inputs_do_not_pin_the_batch(given):
    model = attention(2)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    graph = graphkit.load(model, **given)
    graphkit.convert(graph, dynamic_batch=True)
    assert declared(whole_proto(graph).graph.output[0]) == ["batch", 5, 8]
    assert graphkit.analyze(graph, dims={"batch": 3}).total() == 3 * (5 * 8 * 8 + 2 * 2 * 5 * 5 * 4)


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 7), (6, 11)])
def test_old_files_that_list_their_initializers_as_inputs(ir_version, opset):
    text = """g (float[1,2,3] x, int64[2] target, float[1,6] token) => (float[1,12] y) {
        flat = Reshape(x, target)
        y = Concat<axis = 1>(token, flat) }"""
    token, x = random(1, 6), random(3, 2, 3)
    graph = graphkit.load(parsed(text, opset, ir_version, target=[1, -1], token=token))
    graphkit.convert(graph, dynamic_batch=True)
    onnx.checker.check_model(new := whole_proto(graph), full_check=True)
    np.testing.assert_array_equal(run_onnx(new, {"x": x})[0], np.hstack([token.repeat(3, 0), x.reshape(3, 6)]))


def test_the_command_writes_a_verified_model_or_nothing(tmp_path):
    onnx.save(attention(1), tmp_path / "good.onnx")
    onnx.save(parsed("g (float[1,4] x) => (float[1,4] y) { y = Softmax<axis = 0>(x) }"), tmp_path / "mixes.onnx")
    done = cli("convert", "good.onnx", "-o", "a.onnx", "--dynamic-batch", cwd=tmp_path)
    assert done.returncode == 0 and "batch of 3" in done.stdout
    assert run_onnx(tmp_path / "a.onnx", {"x": random(3, 5, 8)})[0].shape == (3, 5, 8)
    refused = cli("convert", "mixes.onnx", "-o", "b.onnx", "--dynamic-batch", cwd=tmp_path)
    assert refused.returncode == 1 and "Softmax node 'y'" in refused.stderr and not (tmp_path / "b.onnx").exists()


def test_metadata_and_modules_are_kept():
    text = """g (float[1,1,4] x) => (float[1,4] y) {
        ["/pool/Squeeze"] flat = Squeeze(x)
        active = Relu(flat)
        ["/head/fc/MatMul"] scores = MatMul(active, w)
        ["/head/Unsqueeze"] y = Unsqueeze(scores, zero) }"""
    model = parsed(text, w=random(4, 4), zero=[0])
    model.metadata_props.add(key="author", value="someone")
    model.graph.node[0].metadata_props.add(key="line", value="7")
    new = opened(model)
    assert {entry.key: entry.value for entry in new.metadata_props}["author"] == "someone"
    assert new.graph.node[0].name == "/pool/Squeeze" and new.graph.node[0].metadata_props[0].value == "7"
    assert graphkit.analyze(new, dims={"batch": 3}).total("head.fc") == 48


def test_options_in_a_pipeline(tmp_path):
    model = parsed("g (float[4,1] x, float[2] scale) => (float[4,2] y) { y = Mul(x, scale) }")
    path = tmp_path / "passes.yaml"

    def run(options):
        path.write_text(f"passes:\n  - dynamic_batch: {options}\n")
        return rewritten(model, *Pipeline.from_yaml(path).passes)[0]

    assert declared(run("{name: N, axes: {x: -2, scale: null}}").graph.output[0]) == ["N", 2]
    for options, message in [
        ("{axes: {z: 0}}", "no input 'z'"),
        ("{axes: {x: 2}}", "no axis 2"),
        ("{axes: [x]}", "`input: axis` pairs"),
        ("{name: 'a b'}", "cannot name a size"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(options)


@both_batches
def test_a_torch_export(n, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(8, 2, 16)).eval()
    torch.onnx.export(layer, (torch.zeros(5, n, 8),), tmp_path / "m.onnx", input_names=["x"], dynamo=False)
    opened(onnx.load(tmp_path / "m.onnx"), axes={"x": 1})


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "mean = ReduceMean(x)  y = Sub(x, mean)",
        "row = Flatten<axis = 0>(x)  p = Softmax(row)  shape = Shape(x)  y = Reshape(p, shape)",
    ],
)
def test_an_open_batch_that_mixes_samples_is_refused(body):
    with pytest.raises(GraphkitError, match="mixes samples"):
        rewritten(parsed(f"g (float[N,3] x) => (float[N,3] y) {{ {body} }}"), DynamicBatch())


def test_an_open_batch_that_cannot_be_traced_says_so():
    text = "g (float[N,3] x) => (float[N,3] y) { at = NonZero(x)  n = Size(at)  f = Cast<to = 1>(n)  y = Mul(x, f) }"
    _, result = rewritten(parsed(text), DynamicBatch())
    assert result.steps[0].notes[0].startswith("not checked for mixing samples: NonZero")


def test_verify_follows_an_output_that_interleaves_the_samples():
    text = "g (float[2,3,4] x) => (float[6,4] y) { t = Transpose<perm = [1, 0, 2]>(x)  y = Reshape(t, rows) }"
    graph, x = graphkit.load(parsed(text, rows=[6, 4])), random(5, 3, 4)
    graphkit.convert(graph, dynamic_batch=True)
    np.testing.assert_array_equal(run_onnx(whole_proto(graph), {"x": x})[0], x.transpose(1, 0, 2).reshape(15, 4))


def test_verify_runs_a_falsely_open_model_at_one_sample():
    text = "g (float[N,2,3] x) => (float[1,M,3] y) { rows = Reshape(x, target)  y = Relu(rows) }"
    graph, x = graphkit.load(parsed(text, target=[1, -1, 3])), random(4, 2, 3)
    graphkit.convert(graph, dynamic_batch=True)
    np.testing.assert_array_equal(run_onnx(whole_proto(graph), {"x": x})[0], np.maximum(x, 0), strict=True)


def test_an_open_batch_keeps_the_order_of_its_output():
    text = """g (float[N,3,4] x) => (float[M,4] y, float[1,5] anchors) {
        t = Transpose<perm = [1, 0, 2]>(x)  y = Reshape(t, rows)  anchors = Neg(w) }"""
    new, _ = rewritten(parsed(text, rows=[-1, 4], w=random(1, 5)), DynamicBatch())
    x = random(5, 3, 4)
    np.testing.assert_array_equal(run_onnx(new, {"x": x})[0], x.transpose(1, 0, 2).reshape(15, 4))
    assert list(map(declared, new.graph.output)) == [["3*batch", 4], [1, 5]]
