import csv
import io
import json

import numpy as np
import pytest

import graphkit
from tests.cli.costed import invoke
from tests.helpers import parsed, random, run_onnx

WIDTH, VOCABULARY = 8, 50
WEIGHTS = {"table": random(VOCABULARY, WIDTH), "w": random(WIDTH, WIDTH), "head": random(WIDTH, VOCABULARY)}


def attention(keys, s):
    return f"""t{s} = Transpose<perm = [0, 2, 1]>({keys})  scores{s} = MatMul(x, t{s})  p{s} = Softmax(scores{s})
        y{s} = MatMul(p{s}, {keys})"""


def merged():
    """The first pass projects the encoder's output. Later ones read that from the cache, and return none of it."""
    text = f"""g (int64[b,n] input_ids, float[b,e,8] encoder_hidden_states, float[b,p,8] "past.decoder.key",
            float[b,e2,8] "past.encoder.key", bool[1] use_cache_branch)
            => (logits, "present.decoder.key", "present.encoder.key") {{
        x = Gather(table, input_ids)  k = MatMul(x, w)
        y, "present.decoder.key", "present.encoder.key" = If(use_cache_branch) <
            then_branch = later () => (out1, keys1, none) {{
                keys1 = Concat<axis = 1>("past.decoder.key", k)  {attention("keys1", 1)}
                {attention('"past.encoder.key"', 2)}  out1 = Add(y1, y2)  none = Identity(empty) }},
            else_branch = first () => (out2, keys2, cross) {{
                keys2 = Identity(k)  cross = MatMul(encoder_hidden_states, w)  {attention("keys2", 3)}
                {attention("cross", 4)}  out2 = Add(y3, y4) }}>
        logits = MatMul(y, head) }}"""
    return parsed(text, empty=np.zeros((0, 1, 8), np.float32), **WEIGHTS)


def grouped(window=-1, tokens="b,n"):
    """The runtime's own attention, which reads the total length from the mask. Its head size is left open."""
    text = f"""g (int64[{tokens}] input_ids, int64[b,t] attention_mask,
            float[b,1,p,d] past_key, float[b,1,p,d] past_value) => (logits, present_key, present_value) {{
        x = Gather(table, input_ids)  k = MatMul(x, w)
        counts = ReduceSum<keepdims = 0>(attention_mask, axis)  lasts = Sub(counts, one)  last = Cast<to = 6>(lasts)
        sizes = Shape(attention_mask)  length = Gather(sizes, one)  total = Cast<to = 6>(length)
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 1, kv_num_heads = 1, local_window_size = {window}>(x, k, k, past_key, past_value, last, total)
        logits = MatMul(y, head) }}"""
    return parsed(text, domains={"com.microsoft": 1}, axis=np.array([1]), one=np.array(1), **WEIGHTS)


def test_a_merged_decoder_projects_the_encoders_output_once():
    serving = graphkit.llm(merged(), prompt=7, generate=500, batch=3)
    steps = [3 * (WIDTH * (WIDTH + VOCABULARY) + 2 * WIDTH * (keys + 7)) for keys in range(1, 501)]
    once = 3 * 7 * WIDTH * WIDTH
    assert (serving.prefill.macs, serving.decode.macs) == (steps[0] + once, steps[1])
    assert (serving.generate.macs, serving.status) == (sum(steps) + once, "exact")
    assert serving.generate.state_bytes == 3 * (500 + 7) * WIDTH * 4
    assert serving.weight_bytes == sum(each.nbytes for each in WEIGHTS.values())


def test_the_cache_of_a_merged_decoder_counts_once():
    fit = graphkit.llm(merged(), prompt=10_000, generate=2, device="t4").device
    encoded = 10_000 * WIDTH * 4  # the encoder's output, its projection in the cache, and a transposed copy of that
    assert 2 * encoded <= fit.total_bytes - fit.weight_bytes < 2.4 * encoded


def test_the_cache_is_the_one_that_the_runtime_returns():
    past = [np.zeros((2, 1, 0, WIDTH), np.float32)] * 2
    for total in (5, 6, 7):
        feeds = {"input_ids": np.ones((2, 5 if total == 5 else 1), int), "attention_mask": np.ones((2, total), int)}
        outputs = run_onnx(grouped(), feeds | {"past_key": past[0], "past_value": past[1]})
        past = list(outputs.values() if isinstance(outputs, dict) else outputs)[1:]
    assert graphkit.llm(grouped(), prompt=5, generate=3, batch=2).generate.state_bytes == sum(a.nbytes for a in past)


def test_a_graph_of_one_token_takes_the_prompt_in_steps():
    serving = graphkit.llm(grouped(window=40, tokens="b,1"), prompt=70, generate=30, batch=2)
    steps = [2 * WIDTH * (WIDTH + VOCABULARY + 2 * keys) for keys in range(1, 100)]
    assert (serving.prefill.macs, serving.decode.macs, serving.generate.macs) == (
        sum(steps[:70]),
        steps[70],
        sum(steps),
    )
    assert serving.prefill.masked_attention_macs == 2 * 2 * WIDTH * sum(min(keys, 40) for keys in range(1, 71))
    assert serving.prefill.state_bytes == 2 * 2 * 70 * WIDTH * 4


@pytest.mark.parametrize("tokens", ["1", "n"])
def test_a_cross_attention_cache_without_its_source_holds_the_prompt(tokens):
    text = f"""g (int64[b,{tokens}] input_ids, float[b,p,8] "past.decoder.key", float[b,e,8] "past.encoder.key")
            => (logits, "present.decoder.key") {{
        x = Gather(table, input_ids)  "present.decoder.key" = Concat<axis = 1>("past.decoder.key", x)
        {attention('"past.encoder.key"', 1)}  logits = MatMul(y1, head) }}"""
    serving = graphkit.llm(parsed(text, table=WEIGHTS["table"], head=WEIGHTS["head"]), prompt=7, generate=20)
    assert serving.generate.macs == 20 * WIDTH * (VOCABULARY + 2 * 7)
    assert serving.generate.state_bytes == (20 + 7) * WIDTH * 4


def test_a_window_lowers_only_the_masked_count():
    phase = graphkit.llm(grouped(window=40), prompt=5, generate=100).generate
    assert phase.attention_macs == 2 * WIDTH * (25 + sum(range(6, 105)))
    assert phase.masked_attention_macs == 2 * WIDTH * sum(min(keys, 40) for keys in range(1, 105))


def test_without_a_cache_each_step_takes_the_whole_sequence():
    text = "g (int64[b,n] ids) => (z) { x = Gather(table, ids)  y = Attention<%s>(x, x, x)  z = MatMul(y, head) }"
    heads, weights = "q_num_heads = 1, kv_num_heads = 1", {name: WEIGHTS[name] for name in ("table", "head")}
    serving = graphkit.llm(parsed(text % f"{heads}, is_causal = 1", opset=23, **weights), prompt=4, generate=300)
    assert serving.generate.macs == sum(n * WIDTH * (VOCABULARY + 2 * n) for n in range(4, 304))
    with pytest.raises(graphkit.GraphkitError, match="neither a cache nor a causal mask"):
        graphkit.llm(parsed(text % heads, opset=23, **weights))


def test_a_token_uses_only_its_experts():
    text = """g (int64[b,n] ids) => (z) { x = Gather(table, ids)
        y = Attention<q_num_heads = 1, kv_num_heads = 1, is_causal = 1>(x, x, x)
        rows = Reshape(y, flat)  scores = MatMul(rows, router)
        mixed = com.microsoft.MoE<k = 2>(y, scores, up, "", down)  z = MatMul(mixed, head) }"""
    weights = {"router": random(WIDTH, 5), "up": random(5, 6, WIDTH), "down": random(5, WIDTH, 6), "flat": [-1, WIDTH]}
    weights |= {name: WEIGHTS[name] for name in ("table", "head")}
    serving = graphkit.llm(parsed(text, opset=23, domains={"com.microsoft": 1}, **weights), prompt=3, generate=1)
    assert serving.params - serving.active_params == 3 * 2 * 6 * WIDTH


def test_a_cache_is_found_without_named_outputs():
    text = """g (int64[b,n] ids, float[b,1,p,8] past_0) => (z, out) { x = Gather(table, ids)  k = Unsqueeze(x, axis)
        out = Concat<axis = 2>(past_0, k)  z = MatMul(x, head) }"""
    model = parsed(text, axis=[1], table=WEIGHTS["table"], head=WEIGHTS["head"])
    assert graphkit.llm(model, prompt=3, generate=5).generate.state_bytes == 7 * WIDTH * 4


def test_times_are_bounded_by_the_weights_and_divide_among_devices():
    one, four = (graphkit.llm(grouped(), prompt=5, generate=9, device="t4", devices=n).device for n in (1, 4))
    read = 4 * (WIDTH + WIDTH * WIDTH + WIDTH * VOCABULARY) + 2 * 6 * WIDTH * 4  # a row of the table, and the cache
    assert one.decode.fused_seconds_lower_bound == pytest.approx((read + 16) / 320e9)  # with `axis` and `one`
    assert one.decode.seconds_lower_bound > read / 320e9 and one.decode.bound_by == "memory"
    assert four.generate.seconds_lower_bound == pytest.approx(one.generate.seconds_lower_bound / 4)
    assert (four.total_bytes, four.memory_bytes) == (one.total_bytes, 64 * 10**9)


def test_every_format(tmp_path):
    def printed(format):
        return invoke(tmp_path, "llm", grouped(), "--device", "h100", "--devices", "2", "--format", format).stdout

    report = json.loads(printed("json"))
    assert report == graphkit.llm(grouped(), device="h100", devices=2).to_dict() | {"model": report["model"]}
    assert "Cache afterwards" in str(graphkit.llm(grouped()))
    rows = {row["phase"]: row for row in csv.DictReader(io.StringIO(printed("csv")))}
    assert int(rows["decode"]["macs"]) == WIDTH * (WIDTH + VOCABULARY + 2 * 513)
    assert "communication is ignored" in " ".join(printed("table").split()) and "| Prefill |" in printed("markdown")


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        (parsed("g (float[1,3] x) => (y) { y = Relu(x) }"), {}, "no language model"),
        (grouped(tokens="b,2"), {}, "number of tokens fixed at 2, but this pass needs 512"),
        (grouped(), {"weights": "int44"}, "Did you mean 'int4'"),
        (grouped(), {"prompt": 0}, "prompt must be a whole number"),
        (grouped(), {"devices": 2}, "Name a device"),
        ([], {}, "a list does not say how it generates"),
    ],
)
def test_refusals(model, options, complaint):
    with pytest.raises(graphkit.GraphkitError, match=complaint):
        graphkit.llm(model, **options)
