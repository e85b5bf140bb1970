"""Exports trained models for bench_precision.py, since random weights have no outliers.

    python benchmarks/precision_models.py DIR [NAME ...]

Each gets NAME.onnx, NAME.npz with real inputs to convert with, and NAME.unseen.npz with others to judge on.
It needs the extra `corpus`. The two photographs are scikit-learn's, and a Piper voice speaks for Whisper.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from corpus import Feeds, export

TEXTS = (
    ["Translate to German: The train to the coast leaves at nine, unless it snows.", "Why is the sky blue?"],
    [
        "Summarize: The council met on Tuesday to debate the new bridge. After four hours, and over the objections of "
        "the ferry company, it voted 7 to 2 to borrow $14.5 million. Work begins in May and should take three years, "
        "during which the old road will stay open to bicycles and buses, but not to cars.",
        "def area(r):\n    return 3.14159 * r ** 2\n\nWhat does this function compute?",
    ],
)
ANSWERS = (["Der Zug an die Küste fährt um neun.", "Air scatters blue light."], ["A bridge is built.", "An area."])
PHONEMES = ("ðə tɹˈeɪn lˈiːvz æt nˈaɪn.", "wˈaɪ ɪz ðə skˈaɪ blˈuː ɪn ðə mˈɔːɹnɪŋ?")  # noqa: RUF001
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TOKENS = {0: "batch", 1: "sequence"}
T5, SMOLLM = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER, DETR = "openai/whisper-tiny", "facebook/detr-resnet-50"


class Case(NamedTuple):
    model: Any
    call: Callable[..., Any]
    feeds: list[Feeds]
    axes: Any = None


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.model, self.call = case.model, case.call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, **dict(zip(self.names, inputs, strict=True)))


def load(kind: str, repo: str) -> Any:
    return getattr(transformers, kind).from_pretrained(repo, dtype=torch.float32, attn_implementation="eager").eval()


def tokens(repo: str, texts: Any) -> list[Feeds]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    return [dict(tokenizer(each, padding=True, return_tensors="np")) for each in texts]


def decoded(model: Any, decoder_input_ids: Any, **others: Any) -> Any:
    """Without a mask, transformers looks for packed sequences, which the exporter cannot follow."""
    mask = torch.ones_like(decoder_input_ids)
    return model(decoder_input_ids=decoder_input_ids, decoder_attention_mask=mask, use_cache=False, **others).logits


def smollm() -> Case:
    feeds = tokens(SMOLLM, TEXTS)
    model = load("AutoModelForCausalLM", SMOLLM)
    return Case(model, lambda m, **x: m(**x, use_cache=False).logits, feeds, dict.fromkeys(feeds[0], TOKENS))


def t5_encoder() -> Case:
    feeds = tokens(T5, TEXTS)
    return Case(load("T5EncoderModel", T5), lambda m, **x: m(**x)[0], feeds, dict.fromkeys(feeds[0], TOKENS))


def t5_decoder() -> Case:
    model, feeds = load("T5ForConditionalGeneration", T5), []
    for prompt, answer in zip(tokens(T5, TEXTS), tokens(T5, ANSWERS), strict=True):
        states = model.encoder(**{name: torch.from_numpy(data) for name, data in prompt.items()})[0].numpy()
        ids = np.pad(answer["input_ids"], ((0, 0), (1, 0)))
        feeds.append({"ids": ids, "states": states, "attention_mask": prompt["attention_mask"]})

    def call(m: Any, ids: Any, states: Any, attention_mask: Any) -> Any:
        return decoded(m, ids, attention_mask=attention_mask, encoder_outputs=(states,))

    return Case(model, call, feeds, {"ids": {0: "batch", 1: "answer"}, "states": TOKENS, "attention_mask": TOKENS})


def speech(phonemes: str) -> np.ndarray:
    """At 16 kHz."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    voice, config = (hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json"))
    table = json.loads(Path(config).read_text())["phoneme_id_map"]
    ids = np.array([[number for sign in f"^{phonemes}$" for number in (*table[sign], 0)]])
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}
    sound = onnxruntime.InferenceSession(voice).run(None, feeds)[0].ravel()
    return np.interp(np.arange(0, sound.size, 22050 / 16000), np.arange(sound.size), sound)


def whisper() -> Case:
    processor, feeds = transformers.AutoProcessor.from_pretrained(WHISPER), []
    for phonemes, text in zip(PHONEMES, (" The train leaves at nine.", " Why is the sky blue in the"), strict=True):
        features = processor(speech(phonemes), sampling_rate=16000, return_tensors="np").input_features
        feeds.append({"input_features": features, "decoder_input_ids": np.array([processor.tokenizer(text).input_ids])})
    model = load("WhisperForConditionalGeneration", WHISPER)
    return Case(model, decoded, feeds, {"decoder_input_ids": {1: "sequence"}})


def detr() -> Case:
    from sklearn.datasets import load_sample_images

    photos = [each[::2, ::2][:208] / 255 for each in load_sample_images().images]
    photos = [(each - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) for each in photos]
    feeds = [{"pixel_values": np.ascontiguousarray(each.transpose(2, 0, 1)[None], np.float32)} for each in photos]
    return Case(load("DetrForObjectDetection", DETR), lambda m, **x: m(**x)[:2], feeds)


def main() -> None:
    builders = {each.__name__: each for each in (t5_encoder, smollm, t5_decoder, whisper, detr)}
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in sys.argv[2:] or builders:
        case = builders[name]()
        module = Wrapped(case)
        module.names = list(case.feeds[0])
        export(module, case.feeds[0], folder / f"{name}.onnx", dynamo=False, axes=case.axes, opset=17)
        for suffix, feeds in zip((".npz", ".unseen.npz"), case.feeds, strict=True):
            np.savez(folder / f"{name}{suffix}", allow_pickle=False, **feeds)
        print(f"wrote {name}", flush=True)


if __name__ == "__main__":
    main()
