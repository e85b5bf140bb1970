"""Writes a small detector with random weights and one TensorRT plugin node, for a first try of graphkit."""

import numpy as np
import onnx
from model_builder import Builder, write

HEIGHT, WIDTH = 192, 320
CHANNELS, HEADS, POINTS, CLASSES = 64, 4, 4, 10
LEVELS = [(HEIGHT // stride, WIDTH // stride) for stride in (8, 16)]
TOKENS = sum(height * width for height, width in LEVELS)


def backbone(net: Builder, image: str) -> list[tuple[str, int]]:
    """Each stage's feature map, with its channels."""
    maps = [(image, 3)]
    for name, filters in {"stem": 16, "stage1": 32, "stage2": 64, "stage3": 128}.items():
        with net.module(name):
            maps.append((net.op("Relu", net.conv("conv", *maps[-1], filters, 3, stride=2, gain=1.4)), filters))
    return maps


def neck(net: Builder, maps: list[tuple[str, int]]) -> str:
    """All levels as one sequence of tokens."""
    levels = [net.conv(f"lateral{index}", *level, CHANNELS, 1) for index, level in enumerate(maps)]
    flat = [net.op("Reshape", level, [1, CHANNELS, -1]) for level in levels]
    return net.op("Transpose", net.op("Concat", *flat, axis=2), perm=[0, 2, 1])


def reference_points(net: Builder) -> str:
    """Each token's centre, as (x, y) in 0..1."""
    centres = [np.meshgrid((np.arange(w) + 0.5) / w, (np.arange(h) + 0.5) / h) for h, w in LEVELS]
    points = np.concatenate([np.stack(level, -1).reshape(-1, 2) for level in centres])
    return net.constant(points.reshape(1, TOKENS, 1, 2))


def deformable_attention(net: Builder, tokens: str) -> str:
    def per_head(name: str, size: int) -> str:
        return net.op("Reshape", net.linear(name, tokens, CHANNELS, HEADS * size), [1, TOKENS, HEADS, size])

    value = per_head("value", CHANNELS // HEADS)
    offsets = per_head("offsets", len(LEVELS) * POINTS * 2)
    logits = per_head("weights", len(LEVELS) * POINTS)
    heads = net.op("MultiScaleDeformableAttnTRT", value, LEVELS, reference_points(net), offsets, logits)
    return net.linear("output", net.op("Reshape", heads, [1, TOKENS, CHANNELS]), CHANNELS, CHANNELS)


def build() -> onnx.ModelProto:
    net = Builder(opset=17)
    with net.module("backbone"):
        maps = backbone(net, "image")
    with net.module("neck"):
        tokens = neck(net, maps[-len(LEVELS) :])
    with net.module("encoder"):
        with net.module("attention"):
            tokens = net.op("Add", tokens, deformable_attention(net, tokens))
        tokens = net.layer_norm("norm1", tokens, CHANNELS)
        tokens = net.layer_norm("norm2", net.feed_forward("ffn", tokens, CHANNELS, 4 * CHANNELS), CHANNELS)
    with net.module("head"):
        net.linear("classes", tokens, CHANNELS, CLASSES, output="scores")
        net.op("Sigmoid", net.linear("boxes", tokens, CHANNELS, 4), output="boxes")
    outputs = {"scores": [1, TOKENS, CLASSES], "boxes": [1, TOKENS, 4]}
    return net.model("example", {"image": [1, 3, HEIGHT, WIDTH]}, outputs)


if __name__ == "__main__":
    write(build, __doc__)
