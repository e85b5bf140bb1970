"""Published figures, and a few real architectures in every form."""

import copy

import pytest

import graphkit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
IMAGE = torch.ones(1, 3, 224, 224)


def test_resnet18_costs_the_same_in_every_form(tmp_path):
    model = pytest.importorskip("torchvision").models.resnet18().eval()
    torch.jit.trace(model, IMAGE, check_trace=False).save(tmp_path / "traced.pt")
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    torch.export.save(torch.export.export(model, (IMAGE,)), tmp_path / "model.pt2")
    live = graphkit.analyze(model, IMAGE)
    assert (live.status, live.total(), live.total(metric="params")) == ("exact", 1_814_073_344, 11_689_512)
    assert live.by_module("params") == {n: sum(p.numel() for p in m.parameters()) for n, m in model.named_modules()}
    for name, shapes in (("traced.pt", None), ("scripted.pt", "1x3x224x224"), ("model.pt2", None)):
        report = graphkit.analyze(tmp_path / name, shapes=shapes)
        assert report.costs.totals == live.costs.totals
        assert report.by_module_and_operator("flops") == live.by_module_and_operator("flops")
        assert report.by_module("params") == live.by_module("params")


@pytest.mark.parametrize(
    ("name", "macs"),
    [("resnet50", 4_089_184_256), ("vit_b_16", 17_563_828_224), ("mobilenet_v3_large", 216_589_760)],
)
def test_published_classifiers(name, macs):
    with torch.device("meta"):
        model = pytest.importorskip("torchvision").models.get_model(name).eval()
    report = graphkit.analyze(model, IMAGE)
    assert (report.status, report.total()) == ("exact", macs)


@pytest.mark.parametrize("options", [{}, {"use_cache": False, "attention_mask": torch.ones(1, 2048)}])
def test_llama_7b_on_the_meta_device(options):
    transformers = pytest.importorskip("transformers")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig())
    report = graphkit.analyze(model, torch.ones(1, 2048, dtype=torch.int64), options)
    tokens, width = 2048, 4096
    layer = tokens * width * (4 * width + 3 * 11008) + 2 * tokens * tokens * width
    assert report.total("model.layers.0") == layer
    assert report.total() - report.total("model.rotary_emb") == 32 * layer + tokens * width * 32000
    assert (report.status, report.total(metric="params")) == ("exact", 6_738_415_616)


def test_mixtral_counts_the_chosen_experts_and_a_cache_does_not_grow():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 9, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    model = transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    )
    tokens = torch.arange(5)[None]
    cache = model.eval()(tokens).past_key_values
    report = graphkit.analyze(model, tokens, {"past_key_values": cache})
    assert (report.status, cache.get_seq_length()) == ("exact", 5)
    assert report.total(metric="state_bytes") == 2 * 10 * 8 * 4
    assert graphkit.analyze(copy.deepcopy(model).to("meta"), tokens).total() == graphkit.analyze(model, tokens).total()
    assert report.total("model.layers.0.mlp") == 5 * 16 * 8 + 5 * 2 * 3 * 16 * 24
    assert report.by_operator()["scaled_dot_product_attention"] == 5 * 10 * 2 * 16
