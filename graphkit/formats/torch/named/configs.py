"""Builds a transformers model from its config, with the library's own classes and never a repository's code."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from graphkit.errors import GraphkitWarning, ModelError, UsageError, no_such
from graphkit.formats.model_names import CONFIG_FILE, Name, parse_name
from graphkit.formats.torch.extras import require
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.named.hub import download_config

# A file could name a kernel on the Hub in these fields, which transformers would download and run.
_IMPLEMENTATIONS = ("attn_implementation", "experts_implementation")
_LANGUAGE_HEADS = ("CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM")  # the last has those that hear
_SEQ2SEQ_HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT")


def model_from_config(
    source: str | PathLike[str] | Name,
    arguments: Mapping[str, Any] | None = None,
    *,
    language_model: bool = False,
    device: str = "meta",
) -> Any:
    """The model that a config.json, its folder or `hf:Org/name` describes, in eval mode and in the config's dtype.

    `arguments` replace fields of the config. The class is the one that the config names or, with `language_model`,
    its causal or sequence-to-sequence language model. Off the meta device, the weights are random.
    """
    return build_model(read_config(source, arguments), language_model=language_model, device=device)


def build_model(config: Any, *, language_model: bool = False, device: str = "meta") -> Any:
    """As `model_from_config`, for a config that has been read."""
    import torch

    with _building(config):
        kind = _model_class(config, language_model)
        text = config.get_text_config()
        dtype = config.dtype or text.dtype or torch.float32
        with torch.device(device):  # the language model of a multimodal config may take only its text part
            return kind._from_config(text if kind.config_class is type(text) else config, dtype=dtype).eval()


def saved_model(name: Name, arguments: Mapping[str, Any] | None = None) -> Any | None:
    """The model with the safetensors weights that lie beside its config, if there are any."""
    path = Path(name.source)
    if name.kind == "hub" or path.name != CONFIG_FILE or not any(path.parent.glob("model*.safetensors")):
        return None
    config = read_config(name, arguments)
    with _building(config):
        model, found = _model_class(config, False).from_pretrained(
            path.parent, config=config, use_safetensors=True, local_files_only=True, output_loading_info=True
        )
    if missing := sorted(found["missing_keys"]):
        problem = f"{path.parent} has no weights for {missing[0]} and {len(missing) - 1} more, so those are random"
        warnings.warn(problem, GraphkitWarning, stacklevel=2)
    return model.eval()


def read_config(source: str | PathLike[str] | Name, arguments: Mapping[str, Any] | None = None) -> Any:
    """A transformers config. A key in `arguments` may reach into a part of it, as `text_config.hidden_size` does."""
    name = source if isinstance(source, Name) else parse_name(Path(source))
    if name is None or not name.is_config:
        raise UsageError(f"{source} is no transformers config", hint=f"Name a {CONFIG_FILE}, its folder or hf:Org/name")
    require("transformers", "building a model from its config")
    path = download_config(name) if name.kind == "hub" else Path(name.source)
    fields = _read_fields(path, name.source)
    if fields.pop("quantization_config", None):
        problem = f"{name.source} is of a quantized model, but it is built with unquantized weights"
        warnings.warn(problem, GraphkitWarning, stacklevel=2)
    kind = _config_class(fields, name.source)
    try:
        with contained():
            config = kind.from_dict(fields)
            return kind.from_dict(_changed(fields, config, arguments)) if arguments else config
    except UsageError:
        raise
    except Exception as error:
        raise ModelError(f"transformers refuses the config {name.source}: {in_brief(error)}") from error


def _read_fields(path: Path, shown: str) -> dict[str, Any]:
    def without_implementations(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: item for key, item in fields.items() if not any(each in key for each in _IMPLEMENTATIONS)}

    def decoded(fields: dict[str, Any]) -> Any:
        """transformers writes an infinite number as {"__float__": "Infinity"}."""
        return float(fields["__float__"]) if list(fields) == ["__float__"] else without_implementations(fields)

    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"), object_hook=decoded)
    except OSError as error:
        raise ModelError(f"cannot read {shown}: {error.strerror}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"{shown} is no valid JSON: {error}") from error
    if not isinstance(fields, dict) or not isinstance(fields.get("model_type"), str):
        raise ModelError(
            f"{shown} has no model_type, so it is no transformers config",
            hint="Build the model in a function, and name that as FILE.py:NAME",
        )
    return fields


def _config_class(fields: Mapping[str, Any], shown: str) -> Any:
    import transformers

    model_type = fields["model_type"]
    if model_type in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[model_type]
    problem = f"{shown} has the model_type {model_type!r}, which transformers {transformers.__version__} does not know"
    if "auto_map" in fields:
        raise ModelError(
            f"{problem}, and graphkit never runs a repository's remote code",
            hint="If you trust that code, build the model in a function, and name that as FILE.py:NAME",
        )
    raise ModelError(problem, hint="Check its spelling, or upgrade transformers")


def _changed(fields: dict[str, Any], config: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The file's fields with the `arguments` in their places, so that the config derives the others anew."""
    for key, item in arguments.items():
        *parents, last = key.split(".")
        place, part = fields, config
        for parent in parents:
            if not hasattr(getattr(part, parent, None), "to_dict"):
                raise no_such("part of the config", parent, part.sub_configs)
            part = getattr(part, parent)
            place[parent] = place.get(parent) or part.to_dict()
            place = place[parent]
        last = "dtype" if last == "torch_dtype" else part.attribute_map.get(last, last)
        known = [*place, *part.to_dict(), *_IMPLEMENTATIONS]
        if last not in known:
            raise no_such("field of the config", last, known)
        place[last] = item
        if last == "dtype":
            place.pop("torch_dtype", None)
        if last == "num_hidden_layers" and isinstance(item, int):  # lists with an entry for each layer must follow
            place |= {name: each[:item] for name, each in place.items() if name.endswith("layer_types") and each}
    return fields


def _model_class(config: Any, language_model: bool) -> Any:
    import transformers

    def with_head(*heads: str) -> Any:
        tables = (getattr(transformers, f"MODEL_FOR_{head}_MAPPING", {}) for head in heads)
        return next((table[type(config)] for table in tables if type(config) in table), None)

    named = [getattr(transformers, each, None) for each in map(str, config.architectures or ())]
    named = [each for each in named if isinstance(each, type) and issubclass(each, transformers.PreTrainedModel)]
    writer = with_head(*(_SEQ2SEQ_HEADS if getattr(config, "is_encoder_decoder", False) else _LANGUAGE_HEADS))
    is_encoder = with_head("MASKED_LM") and not any(
        getattr(config, flag, False) for flag in ("is_decoder", "is_encoder_decoder")
    )
    if language_model and (writer is None or is_encoder):
        raise ModelError(f"a {config.model_type} model is no causal or sequence-to-sequence language model")
    if named and not language_model:
        return named[0]
    if writer is not None and not is_encoder:
        return writer
    if type(config) not in transformers.MODEL_MAPPING:
        raise ModelError(f"the config does not say which {config.model_type} model it is", hint="Add `architectures`")
    base = transformers.MODEL_MAPPING[type(config)]
    return base[0] if isinstance(base, tuple) else base


@contextmanager
def _building(config: Any) -> Iterator[None]:
    try:
        with contained():
            yield
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(f"transformers cannot build this {config.model_type} model: {in_brief(error)}") from error


@contextmanager
def contained() -> Iterator[None]:
    """Keep transformers from logging advice, and from fetching kernels from the Hub."""
    from transformers.utils import logging

    level, kernels = logging.get_verbosity(), os.environ.get("USE_HUB_KERNELS")
    logging.set_verbosity_error()
    os.environ["USE_HUB_KERNELS"] = "0"
    try:
        yield
    finally:
        logging.set_verbosity(level)
        del os.environ["USE_HUB_KERNELS"]
        os.environ.update({} if kernels is None else {"USE_HUB_KERNELS": kernels})
