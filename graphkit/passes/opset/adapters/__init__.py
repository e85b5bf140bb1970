"""Adapters, each of which takes a node across one change of its operator, up or down.

Most changes only add types, attributes or inputs. Those need no adapter, because the result is checked against the
target's schema. onnx.version_converter has few ways down, and gets some changes wrong in silence (Softmax down from
13, GroupNormalization, float16 Clip and Pad), so it is used only to leave the opsets before 7.
"""

from graphkit.passes.opset.adapters import arithmetic, control, experimental, layout, normalization, sampling, types

# The newest opset whose changes were compared with the adapters. A node is not taken across a later change.
REVIEWED_OPSET = 29

__all__ = ["REVIEWED_OPSET", "arithmetic", "control", "experimental", "layout", "normalization", "sampling", "types"]
