"""Caches, experts and masks, on the CPU and on the meta device."""

import copy

import pytest

import graphkit
from graphkit.errors import GraphkitWarning

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
TOKENS = torch.arange(3, 15).reshape(2, 6)


def built(family, **fields):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **fields)
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    return auto.from_config(config).eval()


def on_meta(model):
    return copy.deepcopy(model).to("meta")


def state(model, *args, **kwargs):
    return graphkit.analyze(model, args, kwargs).total(metric="state_bytes")


@pytest.mark.parametrize(
    "options",
    [{}, {"use_cache": False}, {"attention_mask": torch.ones(2, 6)}, {"attention_mask": (TOKENS > 4).long()}],
    ids=["plain", "no cache", "full mask", "padding"],
)
def test_a_meta_llama_has_the_figures_of_the_cpu(options):
    model = built("llama", **SIZES, **HEADS)
    real, meta = (graphkit.analyze(each, TOKENS, options).costs.totals for each in (model, on_meta(model)))
    assert meta == real


def test_a_mask_on_the_meta_device_is_taken_to_hide_nothing():
    model, mask = built("llama", **SIZES, **HEADS), torch.ones(2, 6, dtype=torch.int64)
    with pytest.warns(GraphkitWarning, match="'attention_mask' holds made-up elements"):
        meta = graphkit.analyze(on_meta(model), TOKENS.to("meta"), {"attention_mask": mask.to("meta")})
    assert meta.costs.totals == graphkit.analyze(model, TOKENS, {"attention_mask": mask}).costs.totals


def test_grouped_products_read_only_the_experts_that_have_rows():
    rows, weights = torch.ones(6, 16), torch.ones(8, 16, 32)
    ends = torch.tensor([0, 4, 4, 4, 6, 6, 6, 6], dtype=torch.int32)
    others = 4 * (6 * 16 + 6 * 32 + 8)

    def traffic(*args):
        return graphkit.analyze(lambda a, b, offs: torch._grouped_mm(a, b, offs), args).total(metric="traffic_bytes")

    assert traffic(rows, weights, ends) == others + 2 * 4 * 16 * 32
    assert traffic(*(each.to("meta") for each in (rows, weights, ends))) == others + 6 * 4 * 16 * 32


def test_mixtral_reads_two_experts_for_one_token():
    with torch.device("meta"):
        config = transformers.MixtralConfig(num_hidden_layers=1)
        model = transformers.MixtralForCausalLM(config).to(torch.bfloat16).eval()
    expert = 3 * 4096 * 14336 * 2
    for tokens, used in ((1, 2), (3, 6), (16, 8)):
        report = graphkit.analyze(model, torch.ones(1, tokens, dtype=torch.int64))
        assert report.total("model.layers.0.mlp", metric="traffic_bytes") == pytest.approx(used * expert, rel=0.01)


def test_a_loop_over_experts_runs_on_the_meta_device():
    model = built("mixtral", **SIZES, **HEADS, experts_implementation="eager")
    with pytest.warns(GraphkitWarning, match="balanced router"):
        assert graphkit.analyze(on_meta(model), TOKENS).total() == graphkit.analyze(model, TOKENS).total()


def test_the_state_of_a_prefill_and_of_a_static_cache():
    model, per_position = built("llama", **SIZES, **HEADS), 2 * 2 * 2 * 2 * 8 * 4
    assert state(model, TOKENS) == state(on_meta(model), TOKENS) == 6 * per_position
    assert state(model, TOKENS, use_cache=False) == 0
    for each in (model, on_meta(model)):
        assert state(each, TOKENS, past_key_values=transformers.StaticCache(model.config, 20)) == 20 * per_position
    cache = model(TOKENS, past_key_values=transformers.StaticCache(model.config, 20)).past_key_values
    assert state(model, TOKENS[:, :1], past_key_values=cache) == 20 * per_position
    assert int(cache.get_seq_length()) == 6


def test_the_state_of_a_window_of_mamba_and_of_cross_attention():
    mistral = built("mistral", **SIZES, **HEADS, sliding_window=4)
    assert state(on_meta(mistral), TOKENS) == 3 * 2 * 2 * 2 * 2 * 8 * 4
    mamba = built("mamba", vocab_size=50, hidden_size=16, num_hidden_layers=2, state_size=5, conv_kernel=4)
    assert state(mamba, TOKENS) == state(on_meta(mamba), TOKENS) == 2 * 2 * 32 * (4 + 5) * 4
    t5 = built("t5", vocab_size=50, d_model=16, d_kv=4, d_ff=8, num_layers=2, num_heads=2)
    first = {"decoder_input_ids": TOKENS[:, :1]}
    assert state(on_meta(t5), TOKENS, **first) == 2 * 2 * 2 * 8 * 4 * (6 + 1)
    assert state(t5, TOKENS, **first, past_key_values=t5(TOKENS, **first).past_key_values) == 2 * 2 * 2 * 8 * 4 * (
        6 + 2
    )


def test_generate_is_a_prefill_and_its_steps():
    model = built("llama", **SIZES, **HEADS, eos_token_id=None)
    options = {"max_new_tokens": 3, "do_sample": False}
    per_token = 32 * (2 * 32 + 2 * 16 + 3 * 48)
    layer = 2 * (8 * per_token + 2 * 32 * (6 * 6 + 7 + 8))
    with pytest.warns(GraphkitWarning, match="not one that ends a generation"):
        meta = graphkit.analyze(on_meta(model).generate, TOKENS, options | {"eos_token_id": 2})
    for report in (graphkit.analyze(model.generate, TOKENS, options), meta):
        assert (report.total("model.layers.1"), report.total("lm_head")) == (layer, 2 * 3 * 32 * 50)
        assert report.total(metric="params") == sum(p.numel() for p in model.parameters())
