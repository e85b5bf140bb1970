import numpy as np
import pytest

import graphkit
from graphkit.ops import find
from tests.helpers import at, random
from tests.opsets.microsoft.cases import Case, Stored, integers, totals

ROWS, EXPERTS, CHOSEN, WIDTH, INNER = 5, 4, 2, 16, 24
TOKENS = [random(1, ROWS, WIDTH), random(ROWS, EXPERTS)]
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": CHOSEN}
WEIGHTS = 3 * WIDTH * INNER


def test_only_the_chosen_experts_run_but_all_are_parameters():
    first, second = Stored(random(EXPERTS, 2 * INNER, WIDTH)), Stored(random(EXPERTS, WIDTH, INNER))
    case = Case("MoE", [*TOKENS, first, None, second, Stored(random(EXPERTS, WIDTH))], sizes={ROWS: "seq"}, **SWIGLU)
    case.check_counts(ROWS * CHOSEN * WEIGHTS, EXPERTS * (WEIGHTS + WIDTH))


def test_a_gate_of_its_own():
    up, down = Stored(random(EXPERTS, INNER, WIDTH)), Stored(random(EXPERTS, WIDTH, INNER))
    case = Case("MoE", [*TOKENS, up, None, down, None, up], k=CHOSEN, activation_type="silu")
    case.check_counts(ROWS * CHOSEN * WEIGHTS, EXPERTS * WEIGHTS, TOKENS[:1])


@pytest.mark.parametrize("bits", [4, 8])
def test_packed_experts_count_at_their_logical_size(bits):
    inputs = list(TOKENS)
    for outputs, inner in ((2 * INNER, WIDTH), (WIDTH, INNER)):
        weight = integers(np.uint8, EXPERTS, outputs, inner * bits // 8)
        inputs += [Stored(weight), Stored(random(EXPERTS, outputs)), None]
    case = Case("QMoE", inputs, sizes={ROWS: "seq"}, expert_weight_bits=bits, **SWIGLU)
    case.check_counts(ROWS * CHOSEN * WEIGHTS, EXPERTS * WEIGHTS)


def quantized_experts(tokens):
    inputs = [random(1, tokens, WIDTH), random(tokens, EXPERTS)]
    for outputs, inner in ((2 * INNER, WIDTH), (WIDTH, INNER)):
        inputs += [Stored(integers(np.uint8, EXPERTS, outputs, inner // 2)), *[Stored(random(EXPERTS, outputs))] * 2]
    return Case("QMoE", inputs, sizes={ROWS: "seq"}, expert_weight_bits=4, **SWIGLU)


@pytest.mark.parametrize(("tokens", "used"), [(1, CHOSEN), (2, EXPERTS), (50, EXPERTS)])
def test_traffic_has_only_the_experts_that_the_tokens_can_choose(tokens, used):
    expert = WEIGHTS // 2 + 2 * 4 * (2 * INNER + WIDTH)  # packed weights, then scales and biases
    expected = 4 * tokens * (2 * WIDTH + EXPERTS) + used * expert
    assert totals(quantized_experts(tokens).model)["traffic_bytes"] == expected
    assert at(totals(quantized_experts(ROWS).model)["traffic_bytes"], seq=tokens) == expected


def test_a_token_leaves_the_other_experts_inactive():
    graph = graphkit.load(quantized_experts(ROWS).model)
    graphkit.analyze(graph)
    (node,) = graph.nodes
    assert find(node).inactive_parameters(node) == (EXPERTS - CHOSEN) * (WEIGHTS + 2 * INNER + WIDTH)
