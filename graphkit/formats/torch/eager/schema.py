"""What torch's schemas and tags say about an operator."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch

from graphkit.formats.torch.builder import operator_name
from graphkit.ops import Operator
from graphkit.ops.aten import Pointwise, Reduction, View, rule_for

_STATISTICS = ("running_mean", "running_var")  # batch norms overwrite these without their schemas saying so


class Signature(NamedTuple):
    op: str
    arguments: tuple[str, ...]
    written: tuple[str, ...]  # the arguments that it changes in place
    rule: Operator | None  # from the aten pack
    by_tags: Operator | None  # the rule that torch's tags imply
    is_composite: bool

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """A call's arguments by name."""
        return dict(zip(self.arguments, args, strict=False)) | kwargs

    def written_in(self, args: Any, kwargs: Any) -> list[Any]:
        """The tensors that a call changes in place."""
        given = self.named(args, kwargs) if self.written else {}
        return list(flat_tensors([given.get(name) for name in self.written]))


@cache
def signature_of(func: Any) -> Signature:
    schema = func._schema
    op, tags = operator_name(schema.name), func.tags
    kind = Pointwise if torch.Tag.pointwise in tags else Reduction if torch.Tag.reduction in tags else None
    is_view = func.is_view and func.namespace == "aten"
    is_composite = torch._C._dispatch_has_kernel(func.name()) and func.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )
    return Signature(
        op,
        tuple(argument.name for argument in schema.arguments),
        tuple(a.name for a in schema.arguments if (a.alias_info and a.alias_info.is_write) or a.name in _STATISTICS),
        rule_for(op),
        View() if is_view else kind() if kind else None,
        is_composite,
    )


def flat_tensors(item: Any) -> Iterator[Any]:
    """The tensors in an argument or a result."""
    if isinstance(item, torch.Tensor):
        yield item
    elif isinstance(item, list | tuple):
        for inner in item:
            yield from flat_tensors(inner)
