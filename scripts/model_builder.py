"""Builds ONNX models with seeded random weights, and names their nodes as PyTorch's exporter does."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from graphkit.formats.atomic_write import staged

Shapes = Mapping[str, Sequence[int]]


class Builder:
    """A tensor is its name. A number or a list in its place becomes a Constant node."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)
        self._path: list[str] = []
        self._uses: Counter[str] = Counter()

    @contextmanager
    def module(self, name: str) -> Iterator[None]:
        self._path.append(name)
        yield
        self._path.pop()

    def op(self, op: str, *inputs: str | ArrayLike, output: str = "", **attrs: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        stem = "/".join(["", *self._path, op])
        name = f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem
        self._uses[stem] += 1
        self.nodes.append(helper.make_node(op, names, [output or f"{name}_output_0"], name, **attrs))
        return self.nodes[-1].output[0]

    def constant(self, data: ArrayLike) -> str:
        array = np.asarray(data)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return self.op("Constant", value=numpy_helper.from_array(array))

    def store(self, name: str, data: ArrayLike) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(data, np.float32), ".".join([*self._path, name])))
        return self.weights[-1].name

    def weight(self, name: str, *shape: int, scale: float = 1.0) -> str:
        return self.store(name, self.random.standard_normal(shape, np.float32) * scale)

    def conv(self, name: str, x: str, channels: int, filters: int, size: int, stride: int = 1, gain: float = 1) -> str:
        shape = (filters, channels, size, size)
        with self.module(name):
            weight = self.weight("weight", *shape, scale=gain / sqrt(prod(shape[1:])))
            bias = self.weight("bias", filters, scale=0.1)
            return self.op("Conv", x, weight, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def linear(self, name: str, x: str, inputs: int, outputs: int, output: str = "") -> str:
        with self.module(name):
            product = self.op("MatMul", x, self.weight("weight", inputs, outputs, scale=1 / sqrt(inputs)))
            return self.op("Add", product, self.weight("bias", outputs, scale=0.1), output=output)

    def layer_norm(self, name: str, x: str, width: int) -> str:
        with self.module(name):
            scale, shift = self.store("weight", np.ones(width)), self.store("bias", np.zeros(width))
            if self.opset >= 17:
                return self.op("LayerNormalization", x, scale, shift)
            centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
            variance = self.op("ReduceMean", self.op("Pow", centred, 2.0), axes=[-1])
            normal = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, 1e-5)))
            return self.op("Add", self.op("Mul", normal, scale), shift)

    def feed_forward(self, name: str, x: str, width: int, hidden: int) -> str:
        """With its residual."""
        with self.module(name):
            inner = self.op("Relu", self.linear("fc1", x, width, hidden))
            return self.op("Add", x, self.linear("fc2", inner, hidden, width))

    def model(self, name: str, inputs: Shapes, outputs: Shapes, *, weights_as_inputs: bool = False) -> onnx.ModelProto:
        def declared(shapes: Shapes) -> list[onnx.ValueInfoProto]:
            return [helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, dims) for key, dims in shapes.items()]

        listed = {weight.name: weight.dims for weight in self.weights if weights_as_inputs}
        graph = helper.make_graph(self.nodes, name, declared({**inputs, **listed}), declared(outputs), self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))


def write(build: Callable[[], onnx.ModelProto], description: str) -> None:
    """The command line of a script that builds one model."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("output", type=Path, help="the .onnx file to write")
    output = parser.parse_args().output
    output.parent.mkdir(parents=True, exist_ok=True)
    with staged() as stage:
        stage.write(output, build().SerializeToString())
    print(f"wrote {output}")
