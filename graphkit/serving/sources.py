"""Opens what the user names as a language model."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkit.errors import UsageError
from graphkit.formats.model_names import parse_name
from graphkit.serving.trace import Decoder

SOURCES = "Give a transformers config.json, its folder, hf:Org/name, or an ONNX decoder"


def transformers_decoder(source: Any, arguments: Mapping[str, Any] | None) -> Decoder:
    """`source` names a config, or is a config or a model. The model is built anew on the meta device."""
    from graphkit.formats.torch.named.configs import build_model, read_config

    transformers = sys.modules.get("transformers")  # Whoever holds one of its objects has imported it.
    name = parse_name(source) if isinstance(source, Path) else None
    if name is not None and name.is_config:
        config, title = read_config(name, arguments), name.title
    elif transformers and isinstance(source, transformers.PreTrainedConfig | transformers.PreTrainedModel):
        if arguments:
            raise UsageError("arguments are for a config that is given by name", hint="Change the config itself")
        config = copy.deepcopy(getattr(source, "config", source))
        config.dtype, title = source.dtype, config.name_or_path or config.model_type
    else:
        what = source if isinstance(source, Path) else f"a {type(source).__name__}"
        raise UsageError(f"{what} does not say how it generates text", hint=SOURCES)
    from graphkit.serving.torch.decoder import TransformersDecoder

    return TransformersDecoder(build_model(config, language_model=True), title)
