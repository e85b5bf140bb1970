import numpy as np
import pytest

import graphkit
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.samples import Search, valid_samples
from tests.helpers import parsed, random


def sample(text, **stored):
    return valid_samples(graphkit.load(parsed(text, **stored)))[0]


def test_ids_spread_over_their_table():
    text = "g (int64[B,S] ids) => (y) { i = Cast<to=6>(ids) y = Gather(table, i) }"
    assert set(sample(text, table=random(3, 8))["ids"].flat) == {0, 1, 2}


def test_a_mask_spans_the_cache_and_lengths_fit():
    text = """g (float[B,2,S,8] k, float[B,2,P,8] past_k, float[B,T] mask, int64[B] lengths) => (y) {
        all = Concat<axis=2>(past_k, k)  m = Unsqueeze(mask, axes)  y = Mul(all, m) }"""
    feeds = sample(text.replace("B,2,S,8] k", "B,2,seq,8] k"), axes=np.int64([1, 3]))
    assert feeds["mask"].shape[1] == feeds["past_k"].shape[2] + feeds["k"].shape[2]
    assert feeds["past_k"].shape[2] > 0


def test_positive_numbers_where_others_give_nan():
    assert (sample("g (float[99] x) => (y) { y = Log(x) }")["x"] > 0).all()


def test_when_no_guess_fits():
    with pytest.raises(CannotRun, match="--inputs"):
        sample("g (float[A,B] x) => (y) { y = Reshape(x, shape) }", shape=np.int64([997, 3]))


def test_an_input_that_decides_sizes_stays_small():
    graph = graphkit.load(parsed("g (float[1,1,4,4] x, float[4] scales) => (y) { y = Resize(x, , scales) }"))
    samples = Search(OpenedModel(graph, {})).samples().all
    assert max(each.feeds["scales"].max() for each in samples) <= 1 < 1000 < max(s.feeds["x"].max() for s in samples)


def test_sizes_that_must_be_equal_still_get_a_second_value():
    graph = graphkit.load(parsed("g (float[A,B] x, float[C,D] z) => (y) { y = Concat<axis=1>(x, z) }"))
    shapes = [(*feeds["x"].shape, *feeds["z"].shape) for feeds in valid_samples(graph)]
    assert all(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True))
    assert any(b != d for _, b, _, d in shapes)
