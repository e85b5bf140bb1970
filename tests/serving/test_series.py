from functools import cache

import pytest

from graphkit.serving.series import pieces
from graphkit.serving.windows import Window

COSTS = {
    "line": (1, 4, lambda n: (7 + 3 * n, 2 * n)),
    "window": (1, 14, lambda n: (7 + 3 * min(n, 4096) + n, min(n, 4095))),
    "window in the middle": (1, 14, lambda n: (min(n, 5000), 0)),
    "two windows and a jump": (1, 50, lambda n: (min(n, 100) + 5 * min(n, 7000), 9 * (n >= 7000))),
    "no cache": (2, 5, lambda n: (n * n + n, 3)),
    "no cache and a window": (2, 30, lambda n: (n * n, Window(300).pairs(range(n)))),
    "compressed": (1, 600, lambda n: (n // 4 + n // 128, n % 4)),
}


@pytest.mark.parametrize(("degree", "most_samples", "cost"), COSTS.values(), ids=COSTS)
@pytest.mark.parametrize("stop", [2, 3, 4, 5, 9, 10_000])
def test_a_few_values_give_the_exact_sum(degree, most_samples, cost, stop):
    sampled, stop = cache(cost), min(stop, 600) if most_samples == 600 else stop
    found = list(pieces(sampled, range(1, stop), degree, lambda: True))
    totals = [sum(column) for column in zip(*(piece.total() for piece in found), strict=True)]
    assert totals == [sum(column) for column in zip(*map(cost, range(1, stop)), strict=True)]
    assert sampled.cache_info().currsize <= most_samples


def test_a_sum_that_is_given_up_says_so():
    sampled = cache(lambda n: (n // 3,))
    found = list(pieces(sampled, range(1, 10**5), 1, lambda: sampled.cache_info().currsize < 50))
    assert not found[-1].is_checked
    assert sum(piece.total()[0] for piece in found) == pytest.approx(sum(n // 3 for n in range(10**5)), rel=1e-4)


def test_windows_count_their_pairs():
    sees = {
        Window(): lambda q, k: True,
        Window(4): lambda q, k: k > q - 4,
        Window(4, True): lambda q, k: k // 4 == q // 4,
    }
    for window, is_visible in sees.items():
        assert window.pairs(range(2, 15)) == sum(is_visible(q, k) for q in range(2, 15) for k in range(q + 1))
