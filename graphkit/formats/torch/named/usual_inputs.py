"""The inputs that a transformers model gets when the user gives none, or only some."""

import inspect
from typing import Any

from graphkit.analysis.inputs.spec import parse_shape
from graphkit.formats.torch.request import Request

_TOKENS = 128
_IMAGE_SIDE = 224
_AUDIO_SAMPLES = 16_000  # one second
_AUDIO_FRAMES = 100
# The fields of a config that show that its model has a use for an input.
_SIGNS = {
    "input_ids": ("text_config",),
    "pixel_values": ("vision_config", "image_size"),
    "input_features": ("audio_config",),
}


def with_usual_inputs(model: Any, request: Request) -> Request:
    """The request, with a shape for each input that the model needs and the user left out."""
    if request.export and "use_cache" in inspect.signature(model.forward).parameters:
        request = request._replace(kwargs={"use_cache": False, **(request.kwargs or {})})  # torch cannot export a cache
    if request.args is not None:
        return request
    main = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
    shapes = {name or main: parse_shape(spec) for name, spec in (request.shapes or {}).items()}
    arrays = {**(request.feeds or {}), **(request.kwargs or {})}
    sizes = {name: list(map(str, each.shape)) for name, each in arrays.items() if hasattr(each, "shape")} | shapes
    given = {*sizes, *arrays, *(request.values or ())}
    batch = next((shape[0] for shape in sizes.values() if shape), "1")
    fitting = usual_shapes(model)
    usual: dict[str, list[Any]] = dict(fitting)
    if "decoder_input_ids" in usual and len(sizes.get("input_ids", ())) == 2:
        usual["decoder_input_ids"] = sizes["input_ids"]
    if given & {"inputs_embeds", "arr_0"}:
        given.add(main)
    added = {name: [batch, *shape[1:]] for name, shape in usual.items() if name not in given}
    end = getattr(model.config, "eos_token_id", None)
    is_classifier = "decoder_input_ids" in usual and hasattr(model, "classification_head")
    if is_classifier and isinstance(end, int) and "input_ids" in {*added, *shapes}:
        request = request._replace(
            values={"input_ids": end, **(request.values or {})}
        )  # it reads the result at that token
    floats = [name for name in (*added, *shapes) if name.endswith(("_values", "_features", "_embeds"))]
    dtypes = {name or main: dtype for name, dtype in (request.dtypes or {}).items()}
    dtypes = dict.fromkeys(floats, str(model.dtype)) | dtypes
    return request._replace(
        shapes=added | shapes, dtypes=dtypes, usual_shapes={name: fitting[name] for name in floats if name in fitting}
    )


def usual_shapes(model: Any) -> dict[str, list[int]]:
    """One sequence, image or sound, at the size that the config was made for if it has one."""
    takes, config = inspect.signature(model.forward).parameters, model.config
    main = model.main_input_name
    wanted = [main] if isinstance(main, str) else list(main)
    wanted += [name for name, each in takes.items() if name in _SIGNS and each.default is each.empty]
    is_seq2seq = getattr(config, "is_encoder_decoder", False)
    if not model.can_generate() or not (is_seq2seq or "input_ids" in wanted):  # Text alone is not enough for these.
        wanted += [name for name, signs in _SIGNS.items() if name in takes and any(hasattr(config, s) for s in signs)]
    if "decoder_input_ids" in takes and (is_seq2seq or {"input_ids", "pixel_values"} <= set(wanted)):
        wanted.append("decoder_input_ids")
    shapes = {name: _usual_shape(name, config) for name in wanted}
    return {name: [1, *shape] for name, shape in shapes.items() if shape}


def _usual_shape(name: str, config: Any) -> list[int]:
    parts = [getattr(config, part, None) for part in ("vision_config", "audio_config", "encoder", "backbone_config")]

    holders = [config.get_text_config()] if name.endswith("input_ids") else [*parts, config]

    def field(*keys: str) -> Any:
        return next((found for part in holders for key in keys if (found := getattr(part, key, None))), None)

    if name.endswith("input_ids"):
        limit = field("max_position_embeddings", "max_target_positions")
        return [min(_TOKENS, limit) if isinstance(limit, int) and limit > 0 else _TOKENS]
    if name == "pixel_values":
        size, frames = field("image_size") or _IMAGE_SIDE, field("num_frames")
        sides = list(size) if isinstance(size, list | tuple) else [size, size]
        return [*([frames] if frames else []), field("num_channels") or 3, *sides]
    if name == "input_values":
        bins, length = field("num_mel_bins"), field("max_length")
        channels = field("audio_channels")
        return [length, bins] if bins and length else [*([channels] if channels else []), _AUDIO_SAMPLES]
    if name == "input_features":
        if (bins := field("num_mel_bins")) and (positions := field("max_source_positions")):
            return [bins, 2 * positions]  # the encoder's convolutions halve the frames
        width = field("input_feat_per_channel", "feature_projection_input_dim", "num_mel_bins")
        return [_AUDIO_FRAMES, width] if width else []
    return []
