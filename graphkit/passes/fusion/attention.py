"""Attention: two products around a softmax, in any layout and with the scale in any place.

before: Softmax(Reshape(Transpose(q)) @ Transpose(Expand(k)) / 8 + mask) @ Expand(v)
after:  Attention(q, k, v, mask, scale=0.125), in which several query heads share one of keys and values
"""

from math import inf, prod

from graphkit.errors import Unknown
from graphkit.ir import Node, Value, dtypes
from graphkit.passes.fusion import layouts
from graphkit.passes.fusion.draft import Draft, Lookalike, Shared, new_value
from graphkit.passes.fusion.facts import check_type, depends_on, measurers
from graphkit.passes.fusion.heads import Arrangement, Block
from graphkit.passes.fusion.masks import mask_of, silenced
from graphkit.passes.fusion.scores import Operand, Path, Scores, paths_from_products, paths_to_products
from graphkit.passes.fusion.sizes import rerouted, shape_tensor

_PROBABILITIES = 3  # This `qk_matmul_output_mode` makes the fourth output the softmax's.


def match_attention(softmax: Node, shared: Shared) -> Draft | None:
    starts = list(paths_from_products(softmax.inputs[0], softmax))
    starts.sort(key=lambda start: any(each.from_weights for each in start[0].inputs))
    ends = sorted(paths_to_products(softmax.output), key=len)
    refusal = None
    for first, before in starts:
        for behind in ends:
            second = behind[-1][1]
            if _has_weights(first) and _has_weights(second):
                continue  # Those are two layers with weights, such as a router and its experts.
            try:
                return _match(softmax, first, [*before, (softmax.inputs[0], softmax), *behind], shared)
            except Unknown as reason:
                refusal = refusal or reason
    if refusal:
        raise refusal
    if not starts and not all(_has_weights(path[-1][1]) for path in ends):
        raise Lookalike("its scores do not come from a MatMul or Einsum by scales and masks alone")
    return None


def _has_weights(product: Node) -> bool:
    """Whether it applies weights to activations. Attention among learned queries has only weights."""
    return any(each.from_weights for each in product.inputs) and not product.output.from_weights


def _match(softmax: Node, first: Node, path: Path, shared: Shared) -> Draft:
    scores = Scores.read(first, path)
    carried, second = path[-1]
    if scores.is_shown and depends_on([each for each in second.inputs if each is not carried], [softmax.output]):
        raise Lookalike("its values are computed from its probabilities")
    draft = Draft(softmax, second, shared)
    block = Block(draft, scores, second, carried)
    arrangement = block.best_arrangement()
    dtype = _working_type(scores, second)

    def aligned(operand: Operand) -> Value:
        return block.aligned(operand, arrangement)

    routes = arrangement.routes
    draft.witnesses = [*(route.source.value for route in routes), *block.witnesses]
    q, k, v = (draft.cast(layouts.arranged(draft, route.source.value, route.steps), dtype) for route in routes)
    for op, operand in scores.factors:
        factor = draft.cast(aligned(operand), dtype)
        if factor.shape[-1:] not in ((), (1,)):
            raise Lookalike(f"its scores are multiplied by {operand.value.name!r}, which differs from key to key")
        q = draft.add(op, [q, factor], q.dims)
    scale = scores.scale * (1 if scores.cap is None else scores.cap) * prod(route.source.scale for route in routes[:2])
    if not 1e-30 < abs(scale) < 1e30 or abs(scores.gain) == inf:
        raise Lookalike(f"its scale is {scale:g}")
    # The operator takes the root of its scale, so the sign goes to the queries.
    inputs = [draft.scaled(q, -1 if scale < 0 else 1), k, v]
    if scores.masks:
        inputs.append(mask := mask_of(draft, scores, aligned, dtype, block.matrix))
        if scores.has_shallow_fill and mask.dtype == dtypes.FLOAT16:
            inputs[0] = silenced(draft, inputs[0], mask)
    attrs = {
        "scale": abs(scale),
        "softcap": None if scores.cap is None else abs(scores.cap),
        "softmax_precision": dtypes.FLOAT if scores.softmax_type == dtypes.FLOAT != dtype else None,
        "qk_matmul_output_mode": _PROBABILITIES if scores.is_shown else None,
        **arrangement.attrs,
    }
    outputs = [new_value(arrangement.result_shape, dtype)]
    if scores.is_shown:
        outputs += [Value(""), Value(""), new_value((*arrangement.lead, *block.matrix), dtype)]
    draft.add_outputs("Attention", inputs, outputs, attrs)
    result = draft.cast(draft.scaled(outputs[0], scores.gain), second.output.dtype)
    draft.replace(arrangement.exit.source.value, layouts.arranged(draft, result, arrangement.exit.steps))
    # ONNX's shape inference takes 0 for the width of packed values, or the number of keys, if it cannot find them.
    if arrangement.attrs:
        draft.declared.append(v)
    if scores.is_shown:
        draft.declared.append(k)
        shown = outputs[3]
        if not isinstance(shown.shape[-1], int) or (k.producer is None and k.graph is not None):
            shown = draft.add("Reshape", [shown, shape_tensor(draft, shown.shape)], shown.shape)
        draft.replace(softmax.output, draft.cast(block.restored(shown), softmax.output.dtype))
    _reroute_shapes(draft, scores, block, arrangement)
    return draft


def _working_type(scores: Scores, second: Node) -> int:
    """The widest type in which a product is taken or a mask is applied."""
    masked = [value for value in scores.frames if value.producer and value.producer.op in ("Add", "Sub", "Where")]
    used = {value.dtype for value in (scores.first.node.output, second.output, *masked)}
    dtype = used.pop() if len(used) == 1 else dtypes.FLOAT
    for value in (*scores.frames, second.output):
        check_type(value.dtype)
        if value.dtype not in (dtypes.FLOAT, scores.first.node.output.dtype, second.output.dtype):
            raise Lookalike(f"its scores are rounded to {dtypes.NAMES[value.dtype]} on the way")
    return dtype


def _reroute_shapes(draft: Draft, scores: Scores, block: Block, arrangement: Arrangement) -> None:
    """Exports read the sizes of the scores, which would keep the old products alive."""
    for shapes, witnesses in ((scores.frames, block.earlier), (arrangement.bypassed, [*block.earlier, block.values])):
        for value, shape in shapes.items():
            draft.preparations += [rerouted(node, shape, witnesses) for node in measurers(value)]
