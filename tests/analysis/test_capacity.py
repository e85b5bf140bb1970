import pytest

from graphkit.analysis.cost.capacity import largest_that_fits

NEEDS = {
    "linear": lambda n: 1000 + 37 * n,
    "quadratic": lambda n: 500 + 3 * n + n * n,
    "steps": lambda n: 900 + 4096 * (n // 64),
    "flat, then steep": lambda n: max(5000, n**3 // 1000),
}


@pytest.mark.parametrize("need", NEEDS.values(), ids=NEEDS)
@pytest.mark.parametrize("capacity", [10, 1037, 5000, 123_456, 10**10])
@pytest.mark.parametrize("start", [1, 300, 10**6])
def test_n_fits_and_the_next_does_not(need, capacity, start):
    calls = []
    n = largest_that_fits(lambda size: calls.append(size) or need(size), capacity, start=start)
    assert (n == 0 or need(n) <= capacity) and need(n + 1) > capacity
    assert len(calls) <= (6 if need in (NEEDS["linear"], NEEDS["quadratic"]) else 40) and min(calls) >= 1


def test_a_need_that_never_grows_ends_at_the_limit():
    assert largest_that_fits(lambda n: 5, 10, limit=10**6) == 10**6
