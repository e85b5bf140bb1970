import json

import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from benchmarks.llm_families import CHOSEN, EXPERTS, WINDOW, real_model, really_generated, small_config  # noqa: E402
from graphkit.serving.torch import decoder  # noqa: E402

FAMILIES = (
    "llama gpt2 gemma3_text llama4_text gpt_oss deepseek_v3 mamba jamba recurrent_gemma t5 switch_transformers roformer"
)
PER_TOKEN = 4 * 2 * 2 * 16 * 4  # bytes of a small Llama's cache: layers, keys and values, heads, head size, float32
PER_PAIR = 4 * 4 * 2 * 16  # its MACs for a query and a key: layers, heads, two products, head size


@pytest.mark.parametrize("family", FAMILIES.split())
def test_macs_and_cache_are_those_of_generate(family):
    config = small_config(family)
    serving = graphkit.llm(config, prompt=6, generate=5, batch=2)  # It crosses the window of 8.
    assert (serving.generate.macs, serving.generate.state_bytes) == really_generated(real_model(config), 6, 5, 2)
    assert serving.status == "exact"


def test_one_token_is_the_prefill_and_decode_is_the_next_step():
    model = real_model(small_config("mistral", num_hidden_layers=1, tie_word_embeddings=True))
    serving = graphkit.llm(model, prompt=11, generate=1)
    (first, cache), (both, _) = really_generated(model, 11, 1, 1), really_generated(model, 11, 2, 1)
    assert serving.generate == serving.prefill
    assert (serving.prefill.macs, serving.prefill.state_bytes, serving.decode.macs) == (first, cache, both - first)
    assert serving.params == serving.active_params == sum(each.numel() for each in model.parameters())


@pytest.mark.parametrize(
    ("family", "fields", "visible"),
    [
        ("llama", {}, lambda q: q + 1),
        ("mistral", {}, lambda q: min(q + 1, WINDOW)),
        ("mistral", {"attn_implementation": "eager"}, lambda q: min(q + 1, WINDOW)),
        ("llama4_text", {"layer_types": ["chunked_attention"] * 4}, lambda q: q % WINDOW + 1),
    ],
)
def test_what_masks_leave_of_attention(family, fields, visible):
    serving = graphkit.llm(small_config(family, **fields), prompt=19, generate=1000)
    assert serving.prefill.attention_macs == PER_PAIR * 19 * 19
    assert serving.prefill.masked_attention_macs == PER_PAIR * sum(map(visible, range(19)))
    assert serving.generate.masked_attention_macs == PER_PAIR * sum(map(visible, range(19 + 999)))


@pytest.mark.parametrize("family", ["gpt_oss", "llama4_text"])
def test_active_parameters_leave_out_the_unchosen_experts(family):
    model = real_model(config := small_config(family))
    experts = sum(each.numel() for name, each in model.named_parameters() if ".experts." in name)
    serving = graphkit.llm(config, prompt=3, generate=1, batch=5)
    assert serving.params - serving.active_params == experts * (EXPERTS - CHOSEN) // EXPERTS


def test_matrices_that_are_stacked_by_head_are_no_experts():
    config = transformers.XLNetConfig(vocab_size=50, d_model=8, n_layer=1, n_head=2, d_inner=8)
    serving = graphkit.llm(config, prompt=3, generate=1)
    assert serving.active_params == serving.params


def test_what_ifs_change_only_what_is_stored():
    config = small_config("llama")
    plain, narrow = (graphkit.llm(config, prompt=9, generate=1, **o) for o in ({}, {"weights": "int4", "cache": "fp8"}))
    assert (plain.prefill.state_bytes, narrow.prefill.state_bytes) == (9 * PER_TOKEN, 9 * PER_TOKEN // 4)
    assert plain.weight_bytes - narrow.weight_bytes == plain.params * 7 // 2
    assert narrow.decode.flops == plain.decode.flops
    assert plain.decode.traffic_bytes - narrow.decode.traffic_bytes > (plain.params - 128 * 64) * 7 // 2


@pytest.mark.parametrize("generate", [1, 3000])
def test_n_fits_and_the_next_does_not(tmp_path, generate):
    (tmp_path / "small.yaml").write_text("peak_flops: 1G\nbandwidth: 1GB/s\nmemory: 5MB")

    def fit(prompt=50, batch=2):
        config, device = small_config("llama", num_hidden_layers=2), tmp_path / "small.yaml"
        return graphkit.llm(config, prompt=prompt, generate=generate, batch=batch, device=device, devices=2).device

    first = fit()
    assert first.fullest_phase == ("prefill" if generate == 1 else "decode")
    assert first.state_bytes == 2 * (49 + generate) * PER_TOKEN // 2
    assert generate == 1 or first.activation_bytes < first.state_bytes * 0.6  # the one layer that is being extended
    assert [fit(prompt=first.max_prompt + more).fits for more in (0, 1)] == [True, False]
    assert [fit(batch=first.max_batch + more).fits for more in (0, 1)] == [True, False]


@pytest.mark.parametrize(("family", "status"), [("mamba", "exact"), ("jamba", "estimated")])
def test_a_loop_over_tokens_is_extrapolated(monkeypatch, family, status):
    layers = {"attn_layer_period": 2, "attn_layer_offset": 1} if status == "estimated" else {}
    config = small_config(family, num_hidden_layers=2 if layers else 1, **layers)
    monkeypatch.setattr(decoder, "_USUAL_CALLS", 500)
    monkeypatch.setattr(decoder, "_MOST_CALLS", 2000)
    serving = graphkit.llm(config, prompt=400, generate=2)
    assert (serving.status, bool(serving.warnings)) == (status, status == "estimated")
    assert (serving.generate.macs, serving.generate.state_bytes) == really_generated(real_model(config), 400, 2, 1)


@pytest.mark.parametrize("prompt", [5, 20])
def test_a_step_that_computes_the_cache_again_counts(tmp_path, prompt):
    (tmp_path / "small.yaml").write_text("peak_flops: 1G\nbandwidth: 1GB/s\nmemory: 1kB")
    config = small_config("phi3", num_hidden_layers=1, original_max_position_embeddings=20)
    serving = graphkit.llm(config, prompt=prompt, generate=19, device=tmp_path / "small.yaml")
    assert (serving.generate.macs, serving.generate.state_bytes) == really_generated(real_model(config), prompt, 19, 1)
    again = graphkit.llm(config, prompt=21, generate=1, device=tmp_path / "small.yaml")
    assert serving.device.total_bytes >= again.device.total_bytes
    assert not any("no cache" in each for each in serving.assumptions)


def test_a_prompt_may_take_the_last_position():
    config = transformers.GPTNeoConfig(
        vocab_size=128, hidden_size=16, num_layers=1, attention_types=[[["global"], 1]], max_position_embeddings=12
    )
    serving = graphkit.llm(config, prompt=12, generate=1, device="t4")
    assert (serving.generate.macs, serving.generate.state_bytes) == really_generated(real_model(config), 12, 1, 1)
    assert (serving.device.fits, serving.device.max_prompt) == (True, 12)
    with pytest.raises(graphkit.GraphkitError, match="made for 12 positions"):
        graphkit.llm(config, prompt=12, generate=2)


def test_the_command_takes_a_config_and_refuses_an_encoder(tmp_path):
    small_config("llama", dtype="bfloat16", max_position_embeddings=16).save_pretrained(tmp_path / "llama")
    options = ["--prompt", "20", "--arg", "num_hidden_layers=2", "--format", "json"]
    result = CliRunner().invoke(app, ["llm", str(tmp_path / "llama"), *options])
    assert json.loads(result.stdout)["prefill"]["state_bytes"] == 20 * PER_TOKEN // 4
    assert "made for 16" in result.stderr
    with pytest.raises(graphkit.GraphkitError, match="no causal or sequence-to-sequence language model"):
        graphkit.llm(transformers.BertConfig())
