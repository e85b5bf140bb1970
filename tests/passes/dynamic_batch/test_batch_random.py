"""Seeded chains of operators on arbitrary axes. Each is either refused for mixing samples, or converted rightly."""

from math import prod

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphkit.errors import GraphkitError
from graphkit.passes.dynamic_batch import DynamicBatch
from tests.helpers import random, rewritten, run_onnx
from tests.passes.dynamic_batch.stacking import opened


class Chain:
    """Each step adds nodes behind the tensor `name` and returns the new shape, or None if it does not apply."""

    def __init__(self, seed, batch, length):
        self.rng, self.nodes, self.stored = np.random.default_rng(seed), [], []
        self.name, self.shape, self.earlier = "x", (batch, 4, 6), []
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_reshape] * 4 + [self.step_transpose] * 2 + [self.step_rejoin] * 2
        while len(self.earlier) < length:
            before = self.name, self.shape
            self.axis = int(self.rng.integers(len(self.shape))) if self.shape else None
            step = self.pick(steps) if self.shape and prod(self.shape) < 2000 else self.step_reshape
            if (shape := step()) is not None:
                self.earlier.append(before)
                self.shape = tuple(map(int, shape))
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, (batch, 4, 6))]
        outputs = [helper.make_tensor_value_info(self.name, TensorProto.FLOAT, self.shape)]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.stored)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, op, *inputs, outputs=1, **attrs):
        names = []
        for given in inputs:
            names.append(given if isinstance(given, str) else f"c{len(self.stored)}")
            if not isinstance(given, str):
                self.stored.append(numpy_helper.from_array(np.asarray(given), names[-1]))
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attrs))
        self.name = results[0]
        return self.name

    def with_axis(self, *sizes):
        return (*self.shape[: self.axis], *sizes, *self.shape[self.axis + 1 :])

    def step_reshape(self):
        left, shape = prod(self.shape), []
        for _ in range(self.rng.integers(4)):
            shape.append(self.pick([size for size in range(1, left + 1) if left % size == 0]))
            left //= shape[-1]
        self.add("Reshape", self.name, [*shape, -1])
        return (*shape, left)

    def step_transpose(self):
        order = self.rng.permutation(len(self.shape)).tolist()
        self.add("Transpose", self.name, perm=order)
        return [self.shape[axis] for axis in order]

    def step_flatten(self):
        self.add("Flatten", self.name, axis=self.axis)
        return prod(self.shape[: self.axis]), prod(self.shape[self.axis :])

    def step_squeeze(self):
        if 1 in self.shape:
            self.add("Squeeze", self.name, *([[self.axis]] if self.shape[self.axis] == 1 else []))
            return self.with_axis() if self.shape[self.axis] == 1 else [size for size in self.shape if size != 1]

    def step_unsqueeze(self):
        self.add("Unsqueeze", self.name, [self.axis])
        return self.with_axis(1, self.shape[self.axis])

    def step_softmax(self):
        self.add("Softmax", self.name, axis=self.axis - len(self.shape))
        return self.shape

    def step_cumsum(self):
        self.add("CumSum", self.name, self.axis)
        return self.shape

    def step_reduce(self):
        keeps = int(self.rng.integers(2))
        self.add("ReduceMax", self.name, [self.axis], keepdims=keeps)
        return self.with_axis(*[1] * keeps)

    def step_bias(self):
        self.add("Add", random(*(self.pick([1, size]) for size in self.shape[self.axis :])), self.name)
        return self.shape

    def step_rejoin(self):
        """It meets an earlier tensor, which may have the batch in another place."""
        others = [name for name, shape in self.earlier if prod(shape) == prod(self.shape)]
        if others:
            self.add("Sub", self.name, self.add("Reshape", self.pick(others), list(self.shape)))
            return self.shape

    def step_weights(self):
        if self.rng.integers(2):
            self.add("MatMul", self.name, random(self.shape[-1], 3))
            return (*self.shape[:-1], 3)
        self.add("MatMul", self.name, random(self.shape[-1]))
        return self.shape[:-1]

    def step_scores(self):
        source, axes = self.name, list(range(len(self.shape)))
        self.add("MatMul", source, self.add("Transpose", source, perm=axes[:-2] + axes[-2:][::-1]))
        self.add("Sin", self.add("Mul", self.name, np.float32(0.1)))
        return self.shape[:-1] + self.shape[-2:-1]

    def step_gemm(self):
        if len(self.shape) == 2:
            other = self.pick([self.name, random(self.shape[0], self.shape[1])])
            self.add("Gemm", self.name, other, random(self.shape[1]), transA=1, alpha=0.1, beta=2.0)
            return self.shape[1], self.shape[1]

    def step_concat(self):
        self.add("Concat", self.pick([self.name, np.ones(self.shape, np.float32)]), self.name, axis=self.axis)
        return self.with_axis(2 * self.shape[self.axis])

    def step_split(self):
        if (size := self.shape[self.axis]) > 1:
            self.add("Split", self.name, [size // 2, size - size // 2], axis=self.axis, outputs=2)
            return self.with_axis(size // 2)

    def step_slice(self):
        end = self.pick([self.shape[self.axis], (self.shape[self.axis] + 1) // 2])
        self.add("Slice", self.name, *np.array([[0], [end], [self.axis]], self.pick([np.int32, np.int64])))
        return self.with_axis(end)

    def step_pad(self):
        self.add("Pad", self.name, [int(axis == self.axis) for axis in range(len(self.shape))] * 2)
        return self.with_axis(self.shape[self.axis] + 2)

    def step_tile(self):
        self.add("Tile", self.name, [1 + (axis == self.axis) for axis in range(len(self.shape))])
        return self.with_axis(2 * self.shape[self.axis])

    def step_expand(self):
        shape = (2, *self.shape) if self.shape[self.axis] > 1 else self.with_axis(3)
        self.add("Expand", self.name, list(shape))
        return shape

    def step_gather(self):
        size = self.shape[self.axis]
        indices = self.rng.integers(-size, size, self.pick([(), (2,), (1, 3)]))
        self.add("Gather", self.name, indices, axis=self.axis)
        return self.with_axis(*indices.shape)

    def step_gather_largest(self):
        source = self.name
        indices = self.add("ArgMax", source, axis=self.axis)
        if self.rng.integers(2) or prod(self.shape) > 50:
            self.add("GatherElements", source, indices, axis=self.axis)
            return self.with_axis(1)
        self.add("Gather", source, indices, axis=self.axis)
        return self.with_axis(*self.with_axis(1))

    def step_gather_nd(self):
        self.add("GatherND", self.name, self.rng.integers(0, self.shape[: self.axis + 1], (2, self.axis + 1)))
        return (2, *self.shape[self.axis + 1 :])

    def step_scatter_nd(self):
        indices = self.rng.integers(0, self.shape[: self.axis + 1], (1, self.axis + 1))
        self.add("ScatterND", self.name, indices, self.add("Neg", self.add("GatherND", self.name, indices)))
        return self.shape


def is_mixing(error):
    return any(words in str(error) for words in ("mixes samples", "samples differently", "sample with another"))


@pytest.mark.parametrize("start", range(0, 200, 50))
def test_chains_at_a_batch_of_one_equal_stacked_runs(start):
    converted = 0
    for seed in range(start, start + 50):
        try:
            opened(Chain(seed, batch=1, length=7).model)
            converted += 1
        except GraphkitError as error:
            assert "mixes samples" in str(error), seed
    assert converted >= 20


@pytest.mark.parametrize("start", range(0, 200, 100))
def test_chains_at_a_batch_of_two_keep_their_results_and_their_samples_apart(start):
    converted, x = 0, random(3, 4, 6)
    for seed in range(start, start + 100):
        model = Chain(seed, batch=2, length=3).model
        try:
            new, _ = rewritten(model, DynamicBatch())
        except GraphkitError as error:
            assert is_mixing(error) or "apart" in str(error), seed
            continue
        onnx.checker.check_model(new, full_check=True)
        np.testing.assert_allclose(run_onnx(new, {"x": x[:2]})[0], run_onnx(model, {"x": x[:2]})[0], atol=1e-4)
        alone = np.concatenate([run_onnx(new, {"x": x[index : index + 1]})[0] for index in range(3)], axis=None)
        np.testing.assert_allclose(np.sort(run_onnx(new, {"x": x})[0], axis=None), np.sort(alone), atol=1e-4)
        converted += 1
    assert converted >= 15
