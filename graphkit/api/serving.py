"""`llm`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from graphkit.api.files import load
from graphkit.api.options import FilePath
from graphkit.errors import UsageError, options_as_typed
from graphkit.formats.detect import detect
from graphkit.ir import Graph

if TYPE_CHECKING:
    from graphkit.formats.devices import DeviceSource
    from graphkit.serving.result import Serving


@options_as_typed()
def llm(
    model: FilePath | ModelProto | Graph | Any,
    *,
    prompt: int = 512,
    generate: int = 128,
    batch: int = 1,
    weights: str | None = None,
    cache: str | None = None,
    device: DeviceSource | None = None,
    devices: int = 1,
    arguments: Mapping[str, Any] | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    ops: FilePath | Sequence[FilePath] = (),
) -> Serving:
    """What it takes to serve a language model. The options are those of `graphkit llm`.

    `model` is an ONNX decoder, or a transformers config by name, as an object or within a model.
    """
    from graphkit.formats.devices import find_device
    from graphkit.serving.onnx.decoder import OnnxDecoder
    from graphkit.serving.plan import Workload, serve
    from graphkit.serving.sources import transformers_decoder
    from graphkit.serving.trace import Decoder
    from graphkit.views.text.serving import ServingReport

    found = None if device is None else find_device(device)
    workload = Workload(prompt, generate, batch, weights, cache, found, devices)
    source = Path(model) if isinstance(model, str | PathLike) else model
    decoder: Decoder
    if isinstance(source, Graph):
        if arguments or dims or values or ops:
            raise UsageError("a Graph has been read already", hint="Give dims, values and ops to `load`")
        source.validate()
        decoder = OnnxDecoder(source.copy())
    elif isinstance(source, ModelProto) or (isinstance(source, Path) and detect(source) != "torch"):
        decoder = OnnxDecoder(load(source, dims=dims, values=values, ops=ops, arguments=arguments))
    elif dims or values or ops:
        raise UsageError("dims, values and ops are for an ONNX decoder", hint="A config's fields are arguments")
    else:
        decoder = transformers_decoder(source, arguments)
    return ServingReport(**vars(serve(decoder, workload)))
