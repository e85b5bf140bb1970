"""Small models with random weights, exported at a batch of 1, for benchmarks/bench_batch.py.

    python benchmarks/batch_models.py DIR [NAME ...]

Each is written by both of PyTorch's exporters, as NAME-EXPORTER-raw.onnx, and after onnxslim as ...-slim.onnx.
Some are also quantized, as ...-qdq.onnx. NAME.npz holds three samples of each input.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnxslim
import torch
import transformers
from onnxruntime.quantization import quantize_static
from torchvision import models

SAMPLES, LENGTH = 3, 7
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
TEXT = SIZES | {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
SEQ2SEQ = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
SEQ2SEQ |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
QUANTIZED = ("resnet", "shufflenet", "bert")


class Case(NamedTuple):
    model: Any
    inputs: dict[str, Any]
    call: Callable[..., Any] = lambda model, **inputs: model(**inputs)[0]


class Positional(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.model, self.names, self.run = case.model, list(case.inputs), case.call

    def forward(self, *inputs: Any) -> Any:
        return self.run(self.model, **dict(zip(self.names, inputs, strict=True)))


def vision(model: Any) -> Case:
    for parameter in model.parameters():  # A head or a class token of zeros would hide any mistake.
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    return Case(model, {"x": torch.randn(SAMPLES, 3, 32, 32)}, lambda model, x: model(x))


def built(kind: str, **sizes: Any) -> Any:
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return transformers.AutoModel.from_config(config, attn_implementation="eager")


def tokens(prefix: str = "") -> dict[str, Any]:
    mask = torch.arange(LENGTH) < LENGTH - torch.arange(SAMPLES)[:, None]
    return {f"{prefix}input_ids": torch.randint(3, 64, (SAMPLES, LENGTH)), f"{prefix}attention_mask": mask.long()}


def upsampling() -> Case:
    layers = torch.nn.Conv2d(3, 8, 3, 2), torch.nn.GroupNorm(2, 8), torch.nn.Upsample((20, 20), mode="bilinear")
    return vision(torch.nn.Sequential(*layers, torch.nn.PixelShuffle(2)))


def detection_head() -> Case:
    def call(model: Any, x: Any) -> Any:
        boxes = model(x).view(x.shape[0], 3, 7, 8, 8).permute(0, 1, 3, 4, 2).sigmoid().clone()
        boxes[..., :2] = 2 * boxes[..., :2] + torch.arange(8.0)[:, None]
        return boxes.reshape(x.shape[0], -1, 7)

    return vision(torch.nn.Conv2d(3, 21, 4, 4))._replace(call=call)


def whisper() -> Case:
    ids = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    model = built("whisper", num_mel_bins=8, max_source_positions=10, use_cache=False, **ids, **SEQ2SEQ)
    return Case(model, {"input_features": torch.randn(SAMPLES, 8, 20), **tokens("decoder_")})


def detr() -> Case:
    stages = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "out_features": ["stage2"]}
    model = built("detr", backbone_config=transformers.ResNetConfig(**stages), num_queries=5, **SEQ2SEQ)
    return Case(model, {"pixel_values": torch.randn(SAMPLES, 3, 32, 32)})


CASES: dict[str, Callable[[], Case]] = {
    "resnet": lambda: vision(models.resnet18(num_classes=5)),
    "shufflenet": lambda: vision(models.ShuffleNetV2([2, 1, 2], [8, 16, 16, 32, 32], num_classes=5)),
    "upsampling": upsampling,
    "detection_head": detection_head,
    "vit": lambda: vision(models.VisionTransformer(32, 8, 2, 4, 32, 48, num_classes=5)),
    "swin": lambda: vision(models.SwinTransformer([2, 2], 8, [2, 2], [2, 4], [4, 4], num_classes=5)),
    "bert": lambda: Case(built("bert", **TEXT), tokens()),
    "gpt2": lambda: Case(built("gpt2", **TEXT), tokens()),
    "llama": lambda: Case(built("llama", num_key_value_heads=2, **TEXT), tokens()),
    "t5": lambda: Case(built("t5", d_kv=8, d_ff=48, **TEXT), tokens() | tokens("decoder_")),
    "whisper": whisper,
    "detr": detr,
    "lstm": lambda: Case(
        torch.nn.LSTM(8, 12, 2, batch_first=True, bidirectional=True), {"input": torch.randn(SAMPLES, LENGTH, 8)}
    ),
}


def export(name: str, exporter: str, folder: Path) -> None:
    torch.manual_seed(0)
    case, stem = CASES[name](), folder / f"{name}-{exporter}"
    first = {key: data[:1] for key, data in case.inputs.items()}
    options = {"dynamo": exporter == "dynamo", "opset_version": 18, "external_data": False, "verbose": False}
    torch.onnx.export(Positional(case).eval(), (*first.values(),), f"{stem}-raw.onnx", input_names=[*first], **options)
    np.savez(folder / f"{name}.npz", *(data.numpy() for data in case.inputs.values()))
    onnxslim.slim(f"{stem}-raw.onnx", f"{stem}-slim.onnx")
    if name in QUANTIZED:
        feeds = iter([{key: data.numpy() for key, data in first.items()}])
        quantize_static(f"{stem}-slim.onnx", f"{stem}-qdq.onnx", SimpleNamespace(get_next=lambda: next(feeds, None)))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or CASES:
        for exporter in ("script", "dynamo"):
            export(name, exporter, folder)
            print(f"wrote {name}-{exporter}", flush=True)


if __name__ == "__main__":
    main()
