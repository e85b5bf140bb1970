"""Applies onnxscript's rewrite rules to a graph. A weight is read only if a rule asks for it."""

from copy import copy
from typing import Any

import onnx_ir as ir
from onnx import ModelProto, numpy_helper
from onnxscript.rewriter import pattern

from graphkit.errors import GraphkitError, UsageError
from graphkit.ir import Array, Graph, Tensor
from graphkit.ir.storage import Span
from graphkit.passes.bridges.round_trip import lend, take_back

_MAX_REWRITES_PER_NODE = 20  # Only rules that match their own results reach it.


class _OnDisk(ir.serde.TensorProtoTensor):
    """Its proto holds a placeholder, which is written back as it is."""

    def numpy(self) -> Array:
        return Tensor(self.raw).array()

    def tobytes(self) -> bytes:
        return numpy_helper.from_array(self.numpy()).raw_data


def rule_set(given: object, reference: str) -> pattern.RewriteRuleSet:
    rules: list[pattern.RewriteRule] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, type) and issubclass(each, pattern.RewriteRuleClassBase):
            rules.append(each.rule())  # type: ignore[no-untyped-call]
        elif isinstance(each, pattern.RewriteRuleSet):
            rules += each.rules
        elif isinstance(each, pattern.RewriteRule):
            rules.append(each)
        else:
            raise UsageError(f"{reference} holds a {type(each).__name__}, not a RewriteRule or a RewriteRuleSet")
    if not rules:
        raise UsageError(f"{reference} holds no rule")
    return pattern.RewriteRuleSet(rules)


def apply_rules(graph: Graph, rules: pattern.RewriteRuleSet) -> int:
    """Apply the rules until none matches, and return the number of rewrites."""
    lent = lend(graph)
    _stand_in_for_sparse(lent)
    model = ir.serde.deserialize_model(lent)
    _read_on_demand(model)
    count = _limited(rules, _MAX_REWRITES_PER_NODE * graph.count_nodes()).apply_to_model(model)
    if count:
        ir.passes.common.RemoveUnusedNodesPass()(model)
        edited = ir.serde.serialize_model(model)
        sparse = {each.values.name for each in lent.graph.sparse_initializer}
        for index in reversed(range(len(edited.graph.input))):
            if edited.graph.input[index].name in sparse:
                del edited.graph.input[index]
        take_back(graph, edited)
    return count


def _limited(rules: pattern.RewriteRuleSet, limit: int) -> pattern.RewriteRuleSet:
    """Make each rule fail after `limit` rewrites. onnxscript visits the nodes that a rule makes, so it may loop."""

    def counting(rule: pattern.RewriteRule) -> pattern.RewriteRule:
        count = 0

        def try_rewrite(model: ir.Model, holder: Any, node: ir.Node, **options: Any) -> Any:
            nonlocal count
            replacement = rule.try_rewrite(model, holder, node, **options)
            count += replacement is not None
            if count > limit:
                raise GraphkitError(
                    f"a rule on {node.op_type} never ends: it matches its own result",
                    hint="Give it a condition that stops it",
                )
            return replacement

        counted: Any = copy(rule)
        counted.try_rewrite = try_rewrite
        return counted

    return pattern.RewriteRuleSet([counting(rule) for rule in rules.rules])


def _stand_in_for_sparse(proto: ModelProto) -> None:
    """List the sparse initializers as inputs, since onnxscript cannot hold them."""
    listed = {info.name for info in proto.graph.input}
    for sparse in proto.graph.sparse_initializer:
        if sparse.values.name not in listed:
            proto.graph.input.add(name=sparse.values.name)


def _read_on_demand(model: ir.Model) -> None:
    def readable(tensor: Any) -> Any:
        is_placeholder = isinstance(tensor, ir.serde.TensorProtoTensor) and Span.of(tensor.raw.raw_data)
        return _OnDisk(tensor.raw) if is_placeholder else tensor

    for each in model.graphs():
        for value in each.initializers.values():
            value.const_value = readable(value.const_value)
    holders: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for holder in holders:
        for node in ir.traversal.RecursiveGraphIterator(holder):
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, readable(attribute.value), attribute.doc_string)
