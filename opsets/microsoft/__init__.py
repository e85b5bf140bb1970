"""ONNX Runtime's com.microsoft operators. Where its schemas are silent, its CPU kernels decide."""

from functools import partial

from graphkit.ops import op

microsoft = partial(op, domain="com.microsoft")
