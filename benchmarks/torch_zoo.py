"""Costs one model of each torchvision family and five transformers, and checks that no operator is unsupported.

Classifiers and video models are also set against torchvision's published MACs, which they must match to the last
published digit. Nothing is downloaded: weights are random, or on the meta device. With --train, each
model takes a training step instead, and its backward operators must be supported too.

    python benchmarks/torch_zoo.py [--all] [--train] [NAME...]
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
import transformers
from torch.nn.modules.module import register_module_parameter_registration_hook
from torchvision import models

import graphkit

_ROUNDING = 0.0005e9  # torchvision publishes G MACs to three decimals
_CLIP_FRAMES = 16
_SMALL = {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_TRANSFORMERS: dict[str, Callable[[], Any]] = {
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**_SMALL, intermediate_size=96)),
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**_SMALL, intermediate_size=96)),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**_SMALL, bos_token_id=0, eos_token_id=0)),
    "t5": lambda: transformers.T5ForConditionalGeneration(transformers.T5Config(**_SMALL, d_ff=96)),
    "mixtral": lambda: transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**_SMALL, intermediate_size=96, num_key_value_heads=2)
    ),
}


class Case(NamedTuple):
    model: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    published: float | None = None  # MACs


def first_weights(name: str) -> Any:
    return next(iter(models.get_model_weights(name)))


def on_meta(name: str, **options: Any) -> Any:
    """Only the parameters go to the meta device, since some constructors compute with other tensors."""
    with register_module_parameter_registration_hook(lambda _, __, weight: torch.nn.Parameter(weight.to("meta"))):
        return models.get_model(name, **options)


def classifier(name: str) -> Case:
    weights = first_weights(name)
    side = weights.transforms().crop_size[0]
    options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    options |= {"image_size": side} if name.startswith("vit") else {}
    return Case(on_meta(name, **options), (torch.ones(1, 3, side, side),), published=weights.meta["_ops"] * 1e9)


def video(name: str) -> Case:
    weights = first_weights(name)
    clip = torch.ones(1, 3, _CLIP_FRAMES, *weights.transforms().crop_size)
    return Case(on_meta(name), (clip,), published=weights.meta["_ops"] * 1e9)


def segmenter(name: str) -> Case:
    return Case(on_meta(name, weights_backbone=None), (torch.ones(1, 3, 520, 520),))


def detector(name: str) -> Case:
    """What a detector does depends on its data, so it needs real weights."""
    small: dict[str, Any] = {} if name.startswith("ssd") else {"min_size": 96, "max_size": 96}
    small |= (
        {"rpn_post_nms_top_n_test": 8, "box_score_thresh": 0.0, "box_detections_per_img": 2} if "rcnn" in name else {}
    )
    return Case(models.get_model(name, weights_backbone=None, **small), ([torch.rand(3, 96, 96)],))


def transformer(name: str) -> Case:
    tokens = torch.ones(1, 16, dtype=torch.int64)
    return Case(_TRANSFORMERS[name](), (tokens,), {"decoder_input_ids": tokens} if name == "t5" else None)


def llama_7b() -> Case:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig())
    return Case(model, (torch.ones(1, 2048, dtype=torch.int64),))


def cases(every_variant: bool) -> Iterator[tuple[str, Callable[[], Case]]]:
    """A family is the models of one source file; the smallest stands for it."""
    kinds = {models: classifier, models.segmentation: segmenter, models.detection: detector, models.video: video}
    for package, make in kinds.items():
        families: dict[str, list[str]] = {}
        for name in models.list_models(package):
            families.setdefault(models.get_model_builder(name).__module__, []).append(name)
        for names in families.values():
            smallest = min(names, key=lambda name: first_weights(name).meta["num_params"])
            yield from ((name, partial(make, name)) for name in (names if every_variant else [smallest]))
    yield from ((name, partial(transformer, name)) for name in _TRANSFORMERS)
    yield "llama_7b", llama_7b


def for_training(name: str, case: Case) -> Case:
    """Batch norms need two samples to train, a detector needs boxes to find, and a language model gets labels."""
    (given,) = case.args
    if isinstance(given, list):
        target = {
            "boxes": torch.tensor([[8.0, 8, 64, 64]]),
            "labels": torch.ones(1, dtype=torch.int64),
            "masks": torch.ones(1, 96, 96, dtype=torch.uint8),
            "keypoints": torch.tensor([32.0, 32, 1]).repeat(1, 17, 1),
        }
        if "rcnn" in name:
            case.model.rpn._post_nms_top_n["training"] = 8
        return Case(case.model, (given * 2, [target] * 2))
    if given.is_floating_point():
        return Case(case.model, (torch.cat([given, given]),))
    return Case(case.model, case.args, {**(case.kwargs or {}), "labels": given})


def verdict(report: graphkit.Report, published: float) -> str:
    difference = int(report.total()) - published
    return "agrees" if abs(difference) <= _ROUNDING else f"DIFFERS by {difference / 1e9:+.3f} G"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these models")
    parser.add_argument("--all", action="store_true", help="every variant, not one a family")
    parser.add_argument("--train", action="store_true", help="cost a training step")
    options = parser.parse_args()
    chosen = dict(cases(options.all or bool(options.names)))
    if unknown := [name for name in options.names if name not in chosen]:
        parser.error(f"there is no model {unknown[0]!r}")
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, torchvision {torchvision.__version__}, transformers {transformers.__version__}")
    metric = "backward_macs" if options.train else "macs"
    print(f"{'model':36}{'parameters':>15}{'backward MACs' if options.train else 'MACs':>21}{'published':>11}")
    failures = 0
    for name in options.names or chosen:
        case = for_training(name, chosen[name]()) if options.train else chosen[name]()
        report = graphkit.analyze(case.model.train(options.train), case.args, case.kwargs, train=options.train)
        params = report.total(metric="params")
        notes = [verdict(report, case.published)] if case.published else []
        notes += [f"UNSUPPORTED {op}" for op in report.unsupported_ops()]
        notes += ["WRONG parameters"] * (params != sum(each.numel() for each in case.model.parameters()))
        failures += any(note[0].isupper() for note in notes)
        published = f"{case.published / 1e9:.3f} G" if case.published else ""
        print(f"{name:36}{params:15,}{report.total(metric=metric):21,}{published:>11}  {'; '.join(notes)}", flush=True)
    print(f"{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
