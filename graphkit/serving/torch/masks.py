"""Reads the window of each mask that transformers builds, from the function that defines the mask."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from graphkit.serving.windows import Window


@contextmanager
def watching_masks(found: Callable[[Any, Callable[[], Window | None], int], None]) -> Iterator[None]:
    """Call `found` with each mask, a function that reads its window, and its number of keys."""
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as makers

    def make(maker: Any, *args: Any, **kwargs: Any) -> Any:
        mask = maker(*args, **kwargs)
        if "mask_function" in kwargs:
            found(mask, partial(_window_of, kwargs["mask_function"], kwargs.get("local_size")), kwargs["kv_length"])
        return mask

    own = dict(makers._local_mapping)
    makers.update({name: partial(make, makers[name]) for name in ("sdpa", "eager")})
    try:
        yield
    finally:
        makers._local_mapping = own


def _window_of(mask_function: Any, size: int | None) -> Window | None:
    """None if the mask is not causal, or of another form. `size` is what transformers calls its local size."""
    try:
        queries = torch.tensor([0, 1, 2] if size is None else [0, size - 1, size, size + 1, 2 * size + 2])[:, None]
        offsets = torch.tensor([-1, 0, 1, 2] if size is None else [-1, 0, 1, 2, 3, size - 1, size])
        keys = (queries - offsets).clamp(min=0)
        zero = torch.zeros((1, 1), dtype=torch.long)
        is_visible = mask_function(zero, zero, queries, keys).cpu()
    except (RuntimeError, IndexError):  # It looks positions up in a table of this pass, which the probe may outrun.
        return None
    is_causal = keys <= queries
    forms = {Window(): is_causal}
    if size:
        forms[Window(size)] = is_causal & (keys > queries - size)
        forms[Window(size, is_chunked=True)] = is_causal & (keys // size == queries // size)
    return next((window for window, expected in forms.items() if bool((is_visible == expected).all())), None)
