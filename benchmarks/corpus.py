"""Build the real ONNX models that graphkit is measured on, each with its ground truth.

    python benchmarks/corpus.py DIR [NAME ...]

Writes DIR/NAME.onnx, DIR/NAME.npz (one real input) and DIR/NAME.truth.json (see corpus_truth.py).
Models already there are kept. `make corpus` installs what it needs; six of the models are downloaded.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from corpus_truth import measure

Feeds = dict[str, np.ndarray]
Builder = Callable[[Path], Feeds]
RNG = np.random.default_rng(0)


def export(module: Any, feeds: Feeds, path: Path, *, dynamo: bool, axes: Any = None, opset: int = 18) -> Feeds:
    """Export with either PyTorch exporter; `axes` maps an input to its named dynamic axes."""
    import torch

    args = tuple(torch.from_numpy(value) for value in feeds.values())
    options: dict[str, Any] = {"input_names": list(feeds), "opset_version": opset, "dynamo": dynamo}
    if dynamo:
        options |= {"external_data": False, "verbose": False}
        if axes:
            options["dynamic_shapes"] = [axes.get(name) for name in feeds]
    elif axes:
        options["dynamic_axes"] = axes
    torch.onnx.export(module.eval(), args, str(path), **options)
    return feeds


def enliven(module: Any, example: np.ndarray) -> None:
    """Untrained models often ignore their input, so that a wrong rewrite would go unseen."""
    import torch

    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.01)
        module.eval()
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
                layer.train().momentum = 1.0
        module(torch.from_numpy(np.concatenate([example, example**3, 1 - example**3, example / 2])))


def vision(name: str, shape: tuple[int, ...], *, dynamo: bool, axes: Any = None, opset: int = 18, **kw: Any) -> Builder:
    def build(path: Path) -> Feeds:
        import torch
        import torchvision

        torch.manual_seed(0)
        module = torchvision.models.get_model(name, weights=None, **kw)
        feeds = {"image": RNG.random(shape, dtype=np.float32)}
        enliven(module, feeds["image"])
        return export(module, feeds, path, dynamo=dynamo, axes=axes and {"image": axes}, opset=opset)

    return build


def hub(repo: str, file: str, feeds: Callable[[], Feeds]) -> Builder:
    def build(path: Path) -> Feeds:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repo, file), path)
        return feeds()

    return build


def language(model_type: str, *, dynamo: bool, opset: int = 18, batch: int = 2, **config: Any) -> Builder:
    """A transformers architecture with random weights and a dynamic batch and sequence."""

    def build(path: Path) -> Feeds:
        import torch
        import transformers

        class LastHiddenState(torch.nn.Module):  # type: ignore[misc]
            def __init__(self, model: Any) -> None:
                super().__init__()
                self.model = model

            def forward(self, input_ids: Any) -> Any:
                return self.model(input_ids=input_ids, return_dict=True).last_hidden_state

        torch.manual_seed(0)
        settings = transformers.AutoConfig.for_model(model_type, use_cache=False, **config)
        module = LastHiddenState(transformers.AutoModel.from_config(settings))
        feeds = {"input_ids": RNG.integers(5, 900, (batch, 48))}
        axes = {"input_ids": {0: "batch", 1: "seq"} if batch > 1 else {1: "seq"}}
        return export(module, feeds, path, dynamo=dynamo, axes=axes, opset=opset)

    return build


def fused(source: Builder, **options: Any) -> Builder:
    """`source` after ONNX Runtime's transformer optimizer, which leaves com.microsoft nodes."""

    def build(path: Path) -> Feeds:
        from onnxruntime.transformers.optimizer import optimize_model

        feeds = source(path)
        optimize_model(str(path), opt_level=0, **options).save_model_to_file(str(path))
        return feeds

    return build


def smollm_int4(path: Path) -> Feeds:
    """A chat model as ONNX Runtime's builder exports it: 4-bit weights, 5 new tokens after 64 cached."""
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
        source = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, "-o", folder, "-c", f"{folder}/cache", *source], check=True, capture_output=True)
        onnx.save(onnx.load(f"{folder}/model.onnx"), path)
    cache = {
        f"past_key_values.{layer}.{part}": RNG.normal(size=(1, 3, 64, 64)).astype(np.float32)
        for layer in range(30)
        for part in ("key", "value")
    }
    return {"input_ids": RNG.integers(5, 900, (1, 5)), "attention_mask": np.ones((1, 69), np.int64), **cache}


def bert_feeds() -> Feeds:
    ids = RNG.integers(1000, 20000, (2, 128))
    mask = (np.arange(128) < np.array([[128], [40]])).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def piper_feeds() -> Feeds:
    """Noise scales of zero make the predicted durations, and so the shapes, repeatable."""
    return {
        "input": RNG.integers(1, 100, (1, 40)),
        "input_lengths": np.array([40]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def kokoro_feeds() -> Feeds:
    return {
        "input_ids": RNG.integers(1, 100, (1, 16)),
        "style": RNG.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


IMAGE = (1, 3, 224, 224)
ANY_SIZE = {0: "batch", 2: "height", 3: "width"}
LLAMA: dict[str, Any] = {
    "hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 8,
    "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 4000,
}  # fmt: skip
MINILM = hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", bert_feeds)

MODELS: dict[str, Builder] = {
    "resnet50": vision("resnet50", IMAGE, dynamo=True),
    "mobilenet_v3": vision("mobilenet_v3_large", IMAGE, dynamo=False, axes=ANY_SIZE),
    "vit_b_16": vision("vit_b_16", IMAGE, dynamo=True),
    "swin_t": vision("swin_t", IMAGE, dynamo=False),
    "deeplab": vision(
        "deeplabv3_mobilenet_v3_large", (1, 3, 161, 241), dynamo=False, axes=ANY_SIZE,
        weights_backbone=None,
    ),
    "fasterrcnn": vision(
        "fasterrcnn_mobilenet_v3_large_320_fpn", (1, 3, 320, 320), dynamo=False, weights_backbone=None,
        box_score_thresh=0.0,
    ),
    "llama": language("llama", dynamo=True, **LLAMA),
    "llama_opset23": language("llama", dynamo=True, opset=23, batch=1, **LLAMA),
    "smollm_int4": smollm_int4,
    "minilm": MINILM,
    "minilm_int8": hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", bert_feeds),
    "minilm_fused": fused(MINILM, model_type="bert", num_heads=12, hidden_size=384),
    "piper": hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", piper_feeds),
    "kokoro": hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", kokoro_feeds),
}  # fmt: skip


def main(models: dict[str, Builder]) -> None:
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or models:
        path, truth_path = folder / f"{name}.onnx", folder / f"{name}.truth.json"
        if truth_path.exists():
            continue
        RNG.bit_generator.state = np.random.PCG64(0).state  # the same input in any build order
        feeds = models[name](path)
        np.savez(folder / f"{name}.npz", allow_pickle=False, **feeds)
        truth = measure(path, feeds)
        truth_path.write_text(json.dumps(truth))
        print(f"{name}: {truth['nodes']} nodes, {truth['macs']:,} MACs", flush=True)


if __name__ == "__main__":
    main(MODELS)
