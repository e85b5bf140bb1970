"""Grows a random graph that is rich in what the rules of `simplify` look for, and in near misses."""

from math import prod
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1


class Made(NamedTuple):
    """A float tensor. A size is a number, or a text that names a dynamic size."""

    name: str
    shape: tuple


def declared(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def is_static(*sizes):
    return all(isinstance(size, int) for size in sizes)


def put(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Builder:
    """Each `make_` method adds a few nodes on `x`, and returns None if `x` does not suit it."""

    def __init__(self, rng, opset, dtype, numbers, pool=(), depth=0):
        self.dtype, self.onnx_type = dtype, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.rng, self.opset, self.numbers, self.pool, self.depth = rng, opset, numbers, list(pool), depth
        self.nodes, self.initializers = [], []

    def grow(self, steps):
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        maker, goal = self.pick(makers), len(self.pool) + steps
        while len(self.pool) < goal:
            maker = maker if self.chance(0.35) else self.pick(makers)
            x = self.pool[-1] if self.chance(0.65) else self.pick(self.pool)
            for _ in range(1 + self.chance(0.1)):
                if (made := maker(x)) is not None:
                    self.pool.append(made)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def fresh(self):
        return f"t{next(self.numbers)}"

    def node(self, op, *inputs, outputs=1, **attrs):
        names = [self.fresh() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, [getattr(each, "name", each) for each in inputs], names, **attrs))
        return names[0] if outputs == 1 else names

    def constant(self, data, dtype=np.int64):
        if self.chance(0.3):
            return self.node("Constant", value=numpy_helper.from_array(np.asarray(data, dtype)))
        self.initializers.append(numpy_helper.from_array(np.asarray(data, dtype), self.fresh()))
        return self.initializers[-1].name

    def weights(self, *shape):
        return self.constant(self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape), self.dtype)

    def with_list(self, op, x, name, numbers, **attrs):
        if self.opset >= 13:
            return self.node(op, x, self.constant(numbers), **attrs)
        return self.node(op, x, **{name: numbers}, **attrs)

    def axis(self, x):
        """From the front, and as a node may spell it."""
        axis = int(self.rng.integers(len(x.shape)))
        return axis, axis - len(x.shape) * (self.opset >= 11 and self.chance(0.3))

    def slice(self, x, axis, start, end, step=1):
        if self.opset < 10:
            return self.node("Slice", x, starts=[start], ends=[end], axes=[axis])
        return self.node("Slice", x, *(self.constant([number]) for number in (start, end, axis, step)))

    def pad(self, x, pads, filling=0, **attrs):
        if self.opset < 11:
            return self.node("Pad", x, pads=pads, value=float(filling), **attrs)
        return self.node("Pad", x, self.constant(pads), self.constant(filling, self.dtype), **attrs)

    def size_of(self, x, axis):
        """As exporters compute it: a vector with one size."""
        if is_static(x.shape[axis]) and self.chance():
            return self.constant([x.shape[axis]])
        shape = self.node("Shape", x)
        if self.chance():
            return self.slice(shape, 0, axis, axis + 1)
        return self.with_list("Unsqueeze", self.node("Gather", shape, self.constant(axis)), "axes", [0])

    def make_unary(self, x):
        return Made(self.node(self.pick(["Identity", "Dropout", "Relu", "Neg", "Abs", "Tanh", "Sum"]), x), x.shape)

    def make_cast(self, x):
        name, types = x.name, [TensorProto.DOUBLE, self.onnx_type]
        if x.name in ("x0", "x1", "stored"):  # Elsewhere, rounding could tip a cast that loses much.
            types += [TensorProto.BOOL, TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT]
        for _ in range(self.rng.integers(3)):
            name = self.node("Cast", name, to=self.pick(types))
        return Made(self.node("Cast", name, to=self.onnx_type), x.shape)

    def make_binary(self, x):
        other = self.pick([made for made in self.pool if made.shape == x.shape])
        return Made(self.node(self.pick(["Add", "Sub", "Max"]), *self.pick([(x, other), (other, x)])), x.shape)

    def make_arithmetic(self, x):
        sizes = [size if is_static(size) and self.chance(0.4) else 1 for size in (1, *x.shape)]
        sizes = sizes[self.rng.integers(len(x.shape) > 4, len(sizes) + 1) :]
        op, filling = self.pick(["Add", "Sub", "Mul", "Div"]), self.pick([0, 1, None, None])
        is_random = filling is None or (op, filling) == ("Div", 0)
        other = self.weights(*sizes) if is_random else self.constant(np.full(sizes, filling), self.dtype)
        operands = (x, other) if op == "Div" or self.chance() else (other, x)
        return Made(self.node(op, *operands), (1,) * (len(sizes) - len(x.shape)) + x.shape)

    def make_transpose(self, x):
        order = self.rng.permutation(len(x.shape)).tolist()
        if self.chance(0.2):
            return Made(self.node("Transpose", x), x.shape[::-1])
        return Made(self.node("Transpose", x, perm=order), tuple(x.shape[axis] for axis in order))

    def make_unsqueeze(self, x):
        axis = int(self.rng.integers(len(x.shape) + 1))
        if len(x.shape) < 5:
            return Made(self.with_list("Unsqueeze", x, "axes", [axis]), (*x.shape[:axis], 1, *x.shape[axis:]))

    def make_squeeze(self, x):
        if 1 in x.shape and len(x.shape) > 1:
            axis = self.pick([axis for axis, size in enumerate(x.shape) if size == 1])
            return Made(self.with_list("Squeeze", x, "axes", [axis]), put(x.shape, axis))

    def make_reshape(self, x):
        """Keeps, swaps or joins two neighbouring sizes."""
        shape, parts = list(x.shape), [self.size_of(x, axis) for axis in range(len(x.shape))]
        axis = self.axis(x)[0]
        pair = slice(axis, axis + 2)
        if self.chance(0.3):
            shape[pair], parts[pair] = shape[pair][::-1], parts[pair][::-1]
        elif len(shape[pair]) == 2 and self.chance(0.7):
            shape[pair] = [prod(shape[pair]) if is_static(*shape[pair]) else self.fresh()]
            parts[pair] = [self.constant([-1]) if self.chance() else self.node("Mul", *parts[pair])]
        parts[:axis] = [self.constant([0]) if self.chance(0.3) else part for part in parts[:axis]]
        return Made(self.node("Reshape", x, self.node("Concat", *parts, axis=0)), tuple(shape))

    def make_flatten(self, x):
        axis = self.axis(x)[0]
        shape = tuple(prod(part) if is_static(*part) else self.fresh() for part in (x.shape[:axis], x.shape[axis:]))
        return Made(self.node("Flatten", x, axis=axis), shape)

    def make_expand(self, x):
        shape = tuple(self.pick([1, 2]) if size == 1 else size for size in x.shape)
        parts = [self.size_of(x, i) if size == x.shape[i] else self.constant([size]) for i, size in enumerate(shape)]
        return Made(self.node("Expand", x, self.node("Concat", *parts, axis=0)), shape)

    def sliced(self, x, axis, start, end, step=1):
        size = len(range(x.shape[axis])[start:end:step]) if is_static(x.shape[axis]) else self.fresh()
        if size != 0 and (step == 1 or self.opset >= 10):
            return Made(self.slice(x, axis, start, end, step), put(x.shape, axis, size))

    def make_slice(self, x):
        cuts = [(0, END), (1, END), (0, -1), (0, 2), (1, 3), (-2, END), (0, END, 2), (-1, -END, -1), (0, 1)]
        return self.sliced(x, self.axis(x)[0], *self.pick(cuts))

    def make_parts(self, x):
        """Cuts in two, and joins again."""
        axis, spelled = self.axis(x)
        if is_static(size := x.shape[axis]) and size > 1:
            shapes = put(x.shape, axis, 1), put(x.shape, axis, size - 1)
            parts = [self.sliced(x, axis, 0, 1), self.sliced(x, axis, 1, END)]
            if self.chance():
                names = self.with_list("Split", x, "split", [1, size - 1], axis=spelled, outputs=2)
                parts = list(map(Made, names, shapes))
            self.pool += parts
            return Made(self.node("Concat", *parts[:: self.pick([1, -1])], axis=axis), x.shape)

    def make_concat(self, x):
        axis, spelled = self.axis(x)
        size = 2 * x.shape[axis] if is_static(x.shape[axis]) else self.fresh()
        if prod(size if is_static(size) else 8 for size in x.shape) < 500:
            return Made(self.node("Concat", x, x, axis=spelled), put(x.shape, axis, size))

    def make_gather(self, x):
        axis, spelled = self.axis(x)
        if is_static(x.shape[axis]) and len(x.shape) > 1:
            index = self.pick([0, [-1]])
            name = self.node("Gather", x, self.constant(index), axis=spelled)
            return Made(name, put(x.shape, axis, *np.shape(index)))

    def make_selection(self, x):
        """The rows that the data choose, which may be none."""
        if x.name == "x1":
            column = self.node("Gather", x, self.constant(0), axis=1)
            chosen = self.node("Greater", column, self.constant(1, self.dtype))
            return Made(self.node("Compress", x, chosen, axis=0), put(x.shape, 0, self.fresh()))

    def make_matmul(self, x):
        if is_static(x.shape[-1]):
            made = Made(self.node("MatMul", x, self.weights(x.shape[-1], 3)), (*x.shape[:-1], 3))
            self.pool.append(made)
            return self.make_arithmetic(made)

    def make_conv(self, x):
        if self.dtype == np.float64 or len(x.shape) != 4 or not is_static(*x.shape[1:3]):
            return None
        name, height, own = x.name, x.shape[2], int(self.chance())
        if self.chance():
            name, height = self.pad(x, [0, 0, 1, 0, 0, 0, 0, 0], self.pick([0, 0, 1])), height + 1
        bias = [self.weights(2)] if self.chance() else []
        name = self.node("Conv", name, self.weights(2, x.shape[1], 1, 1), *bias, pads=[0, 0, own, 0])
        self.pool.append(made := Made(name, (x.shape[0], 2, height + own, x.shape[3])))
        if self.chance():
            return self.make_arithmetic(made)
        statistics = [self.weights(2), self.weights(2), self.weights(2), self.constant([0.5, 2], self.dtype)]
        return Made(self.node("BatchNormalization", made, *statistics), made.shape)

    def body(self, shape, own=()):
        """A builder of a body that sees all there is so far, and the name of its result of that shape."""
        inner = type(self)(self.rng, self.opset, self.dtype, self.numbers, [*self.pool, *own], self.depth + 1)
        inner.grow(int(self.rng.integers(5)))
        return inner, inner.node("Identity", [made for made in inner.pool if made.shape == shape][-1])

    def make_if(self, x):
        if self.depth < 2:
            branches = {}
            for name in ("then_branch", "else_branch"):
                inner, result = self.body(x.shape)
                branches[name] = helper.make_graph(
                    inner.nodes, name, [], [declared(result, self.dtype)], inner.initializers
                )
            by_size = self.node("Equal", self.size_of(x, 0), self.constant([self.pick([0, 1, 2])]))
            condition = self.pick(["flag", by_size, self.constant(self.chance(), bool)])
            return Made(self.node("If", condition, **branches), x.shape)

    def make_loop(self, x):
        if self.depth < 1:
            trip, going, state = self.fresh(), self.fresh(), self.fresh()
            inner, result = self.body(x.shape, [Made(state, x.shape)])
            counter = helper.make_tensor_value_info(trip, TensorProto.INT64, [])
            before, after = (
                helper.make_tensor_value_info(name, TensorProto.BOOL, [])
                for name in (going, inner.node("Identity", going))
            )
            inputs, outputs = [counter, before, declared(state, self.dtype)], [after, declared(result, self.dtype)]
            body = helper.make_graph(inner.nodes, "body", inputs, outputs, inner.initializers)
            return Made(self.node("Loop", self.constant(2), self.constant(True, bool), x, body=body), x.shape)
