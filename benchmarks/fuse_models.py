"""Small transformers with random weights, from both of PyTorch's exporters, for benchmarks/bench_fuse.py.

    python benchmarks/fuse_models.py DIR [GLOB ...]

It writes MODEL-EXPORTER-ATTENTION.onnx, an input with padding as .npz, and as .json how many attention blocks and
rotary embeddings the model has. Files that are there already are kept.
"""

import json
import sys
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import transformers

LAYERS, WIDTH, HEADS, BATCH, LENGTH, PAST = 2, 32, 4, 2, 7, 5
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "intermediate_size": 48}
TEXT = SIZES | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
IMAGE = SIZES | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
SEQ2SEQ = {"d_model": WIDTH, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
SEQ2SEQ |= {"encoder_attention_heads": HEADS, "decoder_attention_heads": HEADS}

# Opset 14 has no LayerNormalization, so it is spelled out there. One variant has fixed sizes.
VARIANTS = {
    "script-eager": (14, True), "script-sdpa": (17, True), "dynamo-sdpa": (18, True), "dynamo-eager": (18, False),
}  # fmt: skip

Inputs = dict[str, tuple[Any, dict[int, str]]]  # Each input's example, and the names of its dynamic axes.


class Case(NamedTuple):
    model: Any
    inputs: Inputs
    rotations: int = 0
    call: Callable[..., Any] = lambda model, **inputs: model(**inputs)[0]


class Positional(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.model, self.call, self.names = case.model, case.call, list(case.inputs)

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, **dict(zip(self.names, inputs, strict=True)))


def built(kind: str, attention: str, **settings: Any) -> Any:
    config = transformers.AutoConfig.for_model(kind, **settings)
    config.use_cache = False
    choice = {"": attention, "backbone_config": "eager"} if "backbone_config" in settings else attention
    return transformers.AutoModel.from_config(config, attn_implementation=choice)


def tokens(length: int = LENGTH, axis: str = "length") -> tuple[Any, dict[int, str]]:
    return torch.randint(3, 99, (BATCH, length)), {0: "batch", 1: axis}


def padding(length: int = LENGTH, axis: str = "length") -> tuple[Any, dict[int, str]]:
    """Padding on the left leaves a causal model's first rows fully masked."""
    mask = torch.ones(BATCH, length, dtype=torch.int64)
    mask[1, :2] = 0
    return mask, {0: "batch", 1: axis}


def pixels() -> Inputs:
    return {"pixel_values": (torch.randn(BATCH, 3, 32, 32), {0: "batch"})}


def text(kind: str, settings: dict[str, Any], *, rotary: bool = False) -> Callable[[str], Case]:
    return lambda attention: Case(
        built(kind, attention, **settings),
        {"input_ids": tokens(), "attention_mask": padding()},
        2 * LAYERS if rotary else 0,
    )


def llama_with_cache(attention: str) -> Case:
    def call(model: Any, input_ids: Any, attention_mask: Any, **past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[f"past_key_{layer}"], past[f"past_value_{layer}"], layer)
            cache.layers[layer].keys, cache.layers[layer].values = (
                past[f"past_key_{layer}"],
                past[f"past_value_{layer}"],
            )
        hidden = model(input_ids, attention_mask, past_key_values=cache, use_cache=True)[0]
        return hidden, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    inputs = {"input_ids": tokens(), "attention_mask": padding(PAST + LENGTH, "total")}
    for name in (f"past_{role}_{layer}" for layer in range(LAYERS) for role in ("key", "value")):
        inputs[name] = torch.randn(BATCH, 2, PAST, 8), {0: "batch", 2: "past"}
    return Case(built("llama", attention, **GROUPED), inputs, 2 * LAYERS, call)


def t5(attention: str, *, decodes: bool) -> Case:
    sizes = {"d_model": WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": LAYERS, "num_heads": HEADS, "vocab_size": 99}
    model = built("t5", attention, feed_forward_proj="gated-gelu", **sizes)
    if not decodes:
        return Case(model.encoder, {"input_ids": tokens(), "attention_mask": padding()})
    memory = torch.randn(BATCH, PAST, WIDTH), {0: "batch", 1: "source"}
    inputs = {"input_ids": tokens(), "encoder_hidden_states": memory, "encoder_attention_mask": padding(PAST, "source")}
    return Case(model.decoder, inputs)


def whisper(attention: str) -> Case:
    ids = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    model = built("whisper", attention, num_mel_bins=8, max_source_positions=10, init_std=0.2, **ids, **SEQ2SEQ)
    inputs = {"input_features": (torch.randn(BATCH, 8, 20), {0: "batch"}), "decoder_input_ids": tokens()}
    return Case(model, inputs | {"decoder_attention_mask": padding()})


def swin(attention: str) -> Case:
    sizes = {"image_size": 32, "patch_size": 2, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4]}
    return Case(built("swin", attention, window_size=4, initializer_range=0.2, **sizes), pixels())


def clip(attention: str) -> Case:
    model = built("clip", attention, text_config=TEXT, vision_config=IMAGE, projection_dim=16)
    return Case(model, {"input_ids": tokens(), "attention_mask": padding(), **pixels()})


def detr(attention: str) -> Case:
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "out_features": ["stage2"]}
    backbone = transformers.ResNetConfig(**stages)
    return Case(built("detr", attention, backbone_config=backbone, num_queries=5, init_std=0.2, **SEQ2SEQ), pixels())


def multihead(attention: str) -> Case:
    """It spells attention out when it is asked for the weights, and otherwise calls the fused function."""

    def call(model: Any, x: Any, mask: Any) -> Any:
        return model(x, x, x, key_padding_mask=mask == 0, need_weights=attention == "eager")[0]

    inputs = {"x": (torch.randn(LENGTH, BATCH, WIDTH), {0: "length", 1: "batch"}), "mask": padding()}
    return Case(torch.nn.MultiheadAttention(WIDTH, HEADS), inputs, call=call)


CASES: dict[str, Callable[[str], Case]] = {
    "bert": text("bert", TEXT),
    "llama": text("llama", GROUPED, rotary=True),
    "llama_cache": llama_with_cache,
    "gpt2": text("gpt2", TEXT),
    "t5_encoder": lambda attention: t5(attention, decodes=False),
    "swin": swin,
    "multihead": multihead,
    "gptj": text("gptj", TEXT | {"rotary_dim": 4}, rotary=True),
    "gpt_neox": text("gpt_neox", TEXT | {"rotary_pct": 0.5}, rotary=True),
    "gemma2": text("gemma2", GROUPED | {"sliding_window": 4, "attn_logit_softcapping": 2.0}, rotary=True),
    "t5_decoder": lambda attention: t5(attention, decodes=True),
    "whisper": whisper,
    "vit": lambda attention: Case(built("vit", attention, **IMAGE), pixels()),
    "detr": detr,
    "clip": clip,
    "distilbert": text("distilbert", TEXT | {"hidden_dim": 48}),
    "qwen3": text("qwen3", GROUPED, rotary=True),
    "gemma": text("gemma", GROUPED | {"num_key_value_heads": 1}, rotary=True),
    "phi": text("phi", TEXT | {"partial_rotary_factor": 0.5}, rotary=True),
}


def export(case: Case, variant: str, path: Path) -> None:
    opset, is_dynamic = VARIANTS[variant]
    module = Positional(case).eval().requires_grad_(False)
    for parameter in module.parameters():  # Scales of 1 and biases of 0 would hide a fusion that drops them.
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    examples = {name: example for name, (example, _) in case.inputs.items()}
    axes = {name: named for name, (_, named) in case.inputs.items()}
    options: dict[str, Any] = {"dynamo": variant.startswith("dynamo"), "opset_version": opset, "verbose": False}
    if is_dynamic and options["dynamo"]:
        options["dynamic_shapes"] = (tuple(axes.values()),)
    elif is_dynamic:
        options["dynamic_axes"] = axes
    torch.onnx.export(module, (*examples.values(),), path, input_names=[*examples], external_data=False, **options)
    np.savez(path.with_suffix(".npz"), **{name: example.numpy() for name, example in examples.items()})
    blocks = sum(node.op_type == "Softmax" for node in onnx.load(path).graph.node)  # An exporter may fold one away.
    path.with_suffix(".json").write_text(json.dumps({"Attention": blocks, "RotaryEmbedding": case.rotations}))


def main() -> None:
    folder, globs = Path(sys.argv[1]), sys.argv[2:] or ["*"]
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for variant in VARIANTS:
        for name, build in CASES.items():
            path = folder / f"{name}-{variant}.onnx"
            if path.with_suffix(".json").exists() or not any(fnmatch(path.stem, glob) for glob in globs):
                continue
            torch.manual_seed(0)
            try:
                export(build(variant.partition("-")[2]), variant, path)
                print(f"wrote {path.name}", flush=True)
            except Exception as error:  # Some models have no sdpa form, and each exporter refuses some.
                print(f"no {path.name}: {type(error).__name__}: {str(error)[:200]}", flush=True)


if __name__ == "__main__":
    main()
