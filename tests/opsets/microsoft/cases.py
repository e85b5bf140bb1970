"""One com.microsoft node, held against ONNX Runtime's kernel or an oracle."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

import graphkit
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import at, rewritten, run_onnx, single_node

BOTH_FLOATS = [np.float32, np.float16]


class Stored(NamedTuple):
    """Marks an input as an initializer."""

    data: np.ndarray


def ints(*values):
    return np.array(values, np.int32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def totals(model, **options):
    return graphkit.analyze(model, **options).to_dict()["totals"]


class Case:
    """`inputs` are arrays, Stored arrays or None. `outputs` is a count, or names with "" for an omitted one.

    `sizes` maps each size that the model leaves open to its name. `dtype` replaces float32.
    """

    def __init__(
        self, op, inputs, outputs=1, *, sizes=None, dtype=np.float32, domain="com.microsoft", opset=17, **attrs
    ):
        named, stored = {}, []
        for index, given in enumerate(inputs):
            if given is None:
                named[" " * (index + 1)] = None
                continue
            data = np.asarray(given.data if isinstance(given, Stored) else given)
            named[f"x{index}"] = data.astype(dtype) if data.dtype == np.float32 else data
            stored += [f"x{index}"] * isinstance(given, Stored)
        outputs = [f"y{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
        self.model = single_node(op, named, stored, outputs, opset, domain, **attrs)
        self.feeds = {name: data for name, data in named.items() if data is not None and name not in stored}
        self.sizes = sizes or {}
        self.tolerance = 2e-2 if dtype == np.float16 else 1e-4
        for value in self.model.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value in self.sizes:
                    dim.dim_param = self.sizes[dim.dim_value]

    def report(self, model=None):
        shapes = {name: data.shape for name, data in self.feeds.items()}
        return graphkit.analyze(model or self.model, shapes=shapes).to_dict()

    def macs(self, model):
        return at(totals(model)["macs"], **{name: size for size, name in self.sizes.items()})

    def check_counts(self, macs=0, params=0, expected=None):
        """Shapes and types are those of the results, which are returned."""
        expected = run_onnx(self.model, self.feeds) if expected is None else expected
        report = self.report()
        for value, result in zip(self.model.graph.output, expected, strict=True):
            assert report["tensors"][value.name] == {"dtype": result.dtype.name, "shape": list(result.shape)}
        assert report["status"] == "exact"
        assert (report["totals"]["macs"], report["totals"]["params"]) == (macs, params)
        assert self.macs(self.model) == macs
        return expected

    def check(self, macs=0, params=0, expected=None, *, fold=False, params_after=None):
        """Also, the decomposition is standard, and has the same results and counts. Returns it."""
        expected = self.check_counts(macs, params, expected)
        for value, result in zip(self.model.graph.output, expected, strict=True):
            kind = helper.np_dtype_to_tensor_dtype(result.dtype)
            value.type.CopyFrom(helper.make_tensor_type_proto(kind, [None] * result.ndim))
        model, _ = rewritten(self.model, Decompose(), *[FoldConstants()] * fold)
        assert {node.domain for node in model.graph.node} == {""}
        onnx.checker.check_model(model, full_check=True)
        for found, wanted in zip(run_onnx(model, self.feeds), expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype in (np.int8, np.uint8):  # a result halfway between two codes may round either way
                np.testing.assert_allclose(found.astype(int), wanted.astype(int), atol=1)
            else:
                np.testing.assert_allclose(found, wanted, rtol=self.tolerance, atol=self.tolerance)
        report = self.report(model)
        assert report["status"] == "exact"
        assert (report["totals"]["macs"], report["totals"]["params"]) == (macs, params_after or params)
        assert self.macs(model) == macs
        return model

    def check_refusal(self, reason):
        model, result = rewritten(self.model, Decompose())
        assert [node.op_type for node in model.graph.node] == [self.model.graph.node[0].op_type]
        assert reason in " ".join(result.steps[0].notes)
