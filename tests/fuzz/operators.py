"""More operators for random graphs: composites, windows, integers, and sizes that are easy to get wrong."""

import numpy as np
from onnx import TensorProto

from tests.fuzz.builder import Builder, Made, is_static, put

ACTIVATIONS = {
    "Sigmoid": 6, "Softplus": 1, "Softsign": 1, "Elu": 6, "Selu": 6, "LeakyRelu": 6, "HardSigmoid": 6, "Erf": 9,
    "Sin": 7, "HardSwish": 14, "Mish": 18, "Gelu": 20,
}  # fmt: skip
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp")
NORMALIZATIONS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
COMPOSITES = (*ACTIVATIONS, *REDUCTIONS, *NORMALIZATIONS, "Softmax", "LogSoftmax", "Clip", "Relu", "CastLike")
EPSILON = 0.5  # large, so that a normalization does not magnify rounding


class WideBuilder(Builder):
    def make_activation(self, x):
        op = self.pick([op for op, since in ACTIVATIONS.items() if since <= self.opset])
        return Made(self.node("Sigmoid" if self.dtype == np.float64 else op, x), x.shape)

    def make_clip(self, x):
        if self.opset >= 12:
            limits = (self.constant(limit, self.dtype) if self.chance(0.8) else "" for limit in (-1, 2))
            return Made(self.node("Clip", x, *limits), x.shape)

    def make_softmax(self, x):
        return Made(self.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=self.axis(x)[1]), x.shape)

    def reduced(self, op, x, axes, keepdims):
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.node(op, x, self.constant(axes), keepdims=keepdims)
        return self.node(op, x, axes=axes, keepdims=keepdims)

    def make_reduction(self, x):
        (axis, spelled), keeps = self.axis(x), len(x.shape) == 1 or self.chance()
        op = self.pick(REDUCTIONS) if is_static(x.shape[axis]) else "ReduceSum"  # An empty mean is not defined.
        return Made(self.reduced(op, x, [spelled], int(keeps)), put(x.shape, axis, *([1] if keeps else [])))

    def make_normalization(self, x):
        op, last, rank = self.pick(NORMALIZATIONS), x.shape[-1], len(x.shape)
        if op == "LayerNormalization" and self.opset >= 17 and is_static(last):
            factors = [self.weights(last) for _ in range(self.pick([1, 2]))]
            return Made(self.node(op, x, *factors, axis=self.pick([-1, rank - 1]), epsilon=EPSILON), x.shape)
        if self.dtype == np.float64:
            return None
        if op == "RMSNormalization" and self.opset >= 23 and is_static(last):
            return Made(self.node(op, x, self.weights(last), epsilon=EPSILON), x.shape)
        if rank > 2 and is_static(*x.shape[1:]):
            factors = self.weights(x.shape[1]), self.weights(x.shape[1])
            if op == "GroupNormalization" and self.opset >= 21:
                groups = self.pick([1, x.shape[1]])
                return Made(self.node(op, x, *factors, num_groups=groups, epsilon=EPSILON), x.shape)
            return Made(self.node("InstanceNormalization", x, *factors, epsilon=EPSILON), x.shape)

    def make_gemm(self, x):
        if len(x.shape) == 2 and is_static(x.shape[1]):
            flipped = int(self.chance())
            weight = self.weights(*(x.shape[1], 3)[:: -1 if flipped else 1])
            factors = {"alpha": self.pick([1.0, 0.5]), "beta": self.pick([1.0, 2.0, 0.0])}
            name = self.node("Gemm", x, weight, self.weights(3), transB=flipped, **factors)
            self.pool.append(made := Made(name, (x.shape[0], 3)))
            return self.make_arithmetic(made)

    def make_pool(self, x):
        if len(x.shape) == 4 and self.dtype != np.float64 and is_static(*x.shape[1:3]) and x.shape[2] > 2:
            op, attrs = self.pick(["MaxPool", "AveragePool"]), {"strides": [self.pick([1, 2]), 1]}
            attrs |= self.pick([{}, {"auto_pad": "SAME_UPPER"}, {"pads": [1, 0, 0, 0]}])
            if self.opset >= 10:
                attrs |= self.pick([{}, {"ceil_mode": 1}, {"dilations": [2, 1]} if op == "MaxPool" else {}])
            name = self.node(op, x, kernel_shape=[2, 1], **attrs)
            return Made(name, put(x.shape, 2, self.fresh()))

    def make_resize(self, x):
        if len(x.shape) == 4 and self.dtype == np.float32 and self.opset >= 11:
            scales = self.constant([1, 1, 1, self.pick([2, 1.3, 0.7, 1.5, 3])], np.float32)
            if self.chance(0.3) and x.name == "x0":  # The scale is computed, so as to reach a fixed size.
                size = self.node("Cast", self.size_of(x, 3), to=TensorProto.FLOAT)
                ratio = self.node("Div", self.constant([self.pick([7, 13, 29])], np.float32), size)
                scales = self.node("Concat", self.constant([1, 1, 1], np.float32), ratio, axis=0)
            mode = self.pick(["nearest", "linear"])
            placing = self.pick(["half_pixel", "asymmetric", "align_corners"])
            roi = self.constant([], np.float32)
            name = self.node("Resize", x, roi, scales, mode=mode, coordinate_transformation_mode=placing)
            return Made(name, put(x.shape, 3, self.fresh()))

    def make_where(self, x):
        mask = self.constant(np.full(self.pick([(), (1,)]), self.chance()), bool)
        other = self.pick([made for made in self.pool if made.shape == x.shape])
        if self.dtype == np.float32:
            return Made(self.node("Where", mask, x, other), x.shape)

    def make_tile(self, x):
        axis, times = self.axis(x)[0], self.pick([1, 1, 2])
        if is_static(x.shape[axis]) and x.shape[axis] < 5 and self.dtype != np.float16:
            repeats = self.constant(put((1,) * len(x.shape), axis, times))
            return Made(self.node("Tile", x, repeats), put(x.shape, axis, x.shape[axis] * times))

    def make_integers(self, x):
        """Integer arithmetic on a tensor that no rounding has touched."""
        x = self.pick(self.pool[:3])
        kind, code = self.pick([(np.int32, TensorProto.INT32), (np.int64, TensorProto.INT64)])
        name = self.node("Cast", x, to=code)
        for _ in range(self.pick([1, 2, 3])):
            op = self.pick(["Add", "Sub", "Mul", "Div", *(["Mod"] if self.opset >= 10 else [])])
            name = self.node(op, name, self.constant(self.pick([1, 1, -2, 3]), kind))
        return Made(self.node("Cast", name, to=self.onnx_type), x.shape)

    def make_sizes_visible(self, x):
        """Adds a number that is computed from a size, so that a wrong size changes the results."""
        size = self.size_of(x, self.axis(x)[0])
        if self.chance() and self.dtype != np.float16:
            size = self.node("Cast", size, to=TensorProto.FLOAT)
            for _ in range(self.pick([1, 2])):
                factor = self.constant(self.pick([2, 3, 0.1, 1.3, 1 / 3, 41, 0.5]), np.float32)
                size = self.node(self.pick(["Mul", "Div", "Add"]), size, factor)
            size = self.node("Cast", self.node(self.pick(["Floor", "Ceil", "Identity"]), size), to=TensorProto.INT64)
        return Made(self.node("Add", x, self.node("Cast", size, to=self.onnx_type)), x.shape)

    def make_moved_size(self, x):
        """A Reshape to [-1, size], where a size of 0 would stand for another axis."""
        axis = self.axis(x)[0]
        parts = [self.constant([-1]), self.size_of(x, axis)]
        target = self.node("Concat", *parts[:: self.pick([1, -1])], axis=0)
        return Made(self.node("Reshape", x, target), (self.fresh(), self.fresh()))

    def make_squeeze_all(self, x):
        """Without axes, the rank depends on the open sizes. The rank is then read, and the shape put back."""
        squeezed = self.node("Squeeze", x)
        rank = self.node("Cast", self.node("Size", self.node("Shape", squeezed)), to=self.onnx_type)
        return Made(self.node("Add", self.node("Reshape", squeezed, self.node("Shape", x)), rank), x.shape)
