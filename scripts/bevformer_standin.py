"""Writes a stand-in for BEVFormer-tiny: its architecture and dimensions, with random weights.

It is saved as the exporter of BEVFormer_tensorrt saves: opset 13, plugin nodes without a domain, no constant folding,
weights also listed as inputs, and the feature maps' sizes filled in element by element. It is no real export.
"""

from math import sqrt

import numpy as np
import onnx
from model_builder import Builder, write

CAMERAS, HEIGHT, WIDTH = 6, 480, 800
CHANNELS, HEADS, HIDDEN = 256, 8, 512
HEAD_SIZE = CHANNELS // HEADS
BEV_SIDE, OBJECTS, CLASSES, BOX = 50, 900, 10, 10
CELLS, TOKENS = BEV_SIDE**2, (HEIGHT // 32) * (WIDTH // 32)
ENCODER_LAYERS, DECODER_LAYERS = 3, 6
ANCHORS = 4  # heights at which each cell is projected into the cameras
RANGE = 51.2  # metres from the car to the grid's edge


class BEVFormer(Builder):
    def conv_norm(self, index: str, x: str, channels: int, filters: int, size: int, stride: int = 1) -> str:
        with self.module(f"conv{index}"):
            weight = self.weight("weight", filters, channels, size, size, scale=1 / sqrt(channels * size**2))
            x = self.op("Conv", x, weight, strides=[stride] * 2, pads=[size // 2] * 4)
        with self.module(f"bn{index}"):
            fills = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
            return self.op("BatchNormalization", x, *(self.store(k, np.full(filters, v)) for k, v in fills.items()))

    def bottleneck(self, x: str, channels: int, width: int, stride: int) -> str:
        y = self.op("Relu", self.conv_norm("1", x, channels, width, 1))
        y = self.op("Relu", self.conv_norm("2", y, width, width, 3, stride))
        y = self.conv_norm("3", y, width, 4 * width, 1)
        if channels != 4 * width:
            with self.module("downsample"):
                x = self.conv_norm("", x, channels, 4 * width, 1, stride)
        return self.op("Relu", self.op("Add", x, y))

    def resnet50(self, images: str) -> str:
        x = self.op("Relu", self.conv_norm("1", images, 3, 64, 7, 2))
        x, channels = self.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
        for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 1):
            for block in range(blocks):
                with self.module(f"layer{stage}.{block}"):
                    x, channels = self.bottleneck(x, channels, width, 2 if stage > 1 and not block else 1), 4 * width
        return x

    def mlp(self, name: str, x: str, *widths: int, normalize: bool = False) -> str:
        with self.module(name):
            for index in range(len(widths) - 1):
                if index:
                    x = self.op("Relu", self.layer_norm(f"norm{index}", x, widths[index]) if normalize else x)
                x = self.linear(f"fc{index + 1}", x, widths[index], widths[index + 1])
            return x

    def spatial_shapes(self, features: str) -> str:
        """[[H, W]] of the one level, written into zeros as PyTorch traces an assignment."""
        shapes = self.op("ConstantOfShape", [1, 2], value=onnx.numpy_helper.from_array(np.zeros(1, np.int64)))
        for axis in (0, 1):
            size = self.op("Gather", self.op("Shape", features), [2 + axis])
            shapes = self.op("ScatterND", shapes, [[0, axis]], size)
        return shapes

    def camera_points(self, cells: str) -> tuple[str, str]:
        """Where each camera sees each cell's anchors, [6,Q,1,2*4], and its share of the cell, [6,Q,1].

        The projection is a product and a sum, not a MatMul, so that it stays out of the MACs.
        """
        ground = self.op("Mul", self.op("Sub", self.op("Reshape", cells, [1, CELLS, 1, 1, 2]), 0.5), 2 * RANGE)
        heights = [[[height, 1.0]] for height in np.linspace(-4.5, 2.5, ANCHORS)]
        halves = [self.op("Expand", half, [1, CELLS, ANCHORS, 1, 2]) for half in (ground, heights)]
        cameras = self.op("Reshape", "lidar2img", [CAMERAS, 1, 1, 4, 4])
        seen = self.op("ReduceSum", self.op("Mul", cameras, self.op("Concat", *halves, axis=4)), [4], keepdims=0)
        depth = self.op("Slice", seen, [2], [3], [3])
        pixels = self.op("Div", self.op("Slice", seen, [0], [2], [3]), self.op("Max", depth, 0.1))
        points = self.op("Div", pixels, self.op("Cast", [WIDTH, HEIGHT], to=onnx.TensorProto.FLOAT))
        off_centre = self.op("ReduceMax", self.op("Abs", self.op("Sub", points, 0.5)), axes=[3])
        is_seen = self.op("And", self.op("Less", off_centre, 0.5), self.op("Greater", depth, 0.1))
        sees = self.op("ReduceMax", self.op("Cast", is_seen, to=onnx.TensorProto.FLOAT), axes=[2], keepdims=0)
        share = self.op("Div", sees, self.op("Max", self.op("ReduceSum", sees, [0]), 1.0))
        return self.op("Reshape", points, [CAMERAS, CELLS, 1, 2 * ANCHORS]), share

    def deformable(self, value: str, shapes: str, references: str, offsets: str, logits: str, batch: int) -> str:
        value = self.op("Reshape", self.linear("value_proj", value, CHANNELS, CHANNELS), [batch, -1, HEADS, HEAD_SIZE])
        heads = self.op("MultiScaleDeformableAttnTRT2", value, shapes, references, offsets, logits)
        return self.op("Reshape", heads, [batch, -1, CHANNELS])

    def sampling(self, query: str, batch: int, points: int) -> list[str]:
        """Each head's offsets and logits."""
        return [
            self.op("Reshape", self.linear(name, query, CHANNELS, HEADS * size), [batch, -1, HEADS, size])
            for name, size in (("sampling_offsets", 2 * points), ("attention_weights", points))
        ]

    def temporal_attention(self, query: str, position: str, previous: str, cells: str) -> str:
        both = self.op("Concat", previous, self.op("Add", query, position), axis=2)
        sampling = []
        for name, size in (("sampling_offsets", 8), ("attention_weights", 4)):
            per_frame = self.op(
                "Reshape", self.linear(name, both, 2 * CHANNELS, 2 * HEADS * size), [CELLS, HEADS, 2, -1]
            )
            sampling.append(self.op("Transpose", per_frame, perm=[2, 0, 1, 3]))
        frames, references = self.op("Concat", previous, query, axis=0), self.op("Concat", cells, cells, axis=0)
        heads = self.deformable(frames, self.constant([[BEV_SIDE] * 2]), references, sampling[0], sampling[1], batch=2)
        return self.op(
            "Add", query, self.linear("output_proj", self.op("ReduceMean", heads, axes=[0]), CHANNELS, CHANNELS)
        )

    def camera_attention(self, query: str, tokens: str, shapes: str, points: str, share: str) -> str:
        offsets, logits = self.sampling(self.op("Tile", query, [CAMERAS, 1, 1]), CAMERAS, points=8)
        heads = self.op("Mul", self.deformable(tokens, shapes, points, offsets, logits, CAMERAS), share)
        return self.op("Add", query, self.linear("output_proj", self.op("ReduceSum", heads, [0]), CHANNELS, CHANNELS))

    def encoder(self, features: str) -> str:
        tokens = self.op("Transpose", self.op("Reshape", features, [CAMERAS, CHANNELS, TOKENS]), perm=[0, 2, 1])
        tokens = self.op("Add", tokens, self.weight("camera_embeds", CAMERAS, 1, CHANNELS))
        tokens = self.op("Add", tokens, self.weight("level_embeds", 1, CHANNELS))
        motion = self.op("Relu", self.mlp("can_bus_mlp", self.op("Unsqueeze", "can_bus", [0]), 18, 128, CHANNELS))
        query = self.op(
            "Add", self.weight("bev_embedding", 1, CELLS, CHANNELS), self.layer_norm("norm", motion, CHANNELS)
        )
        rows, columns = (
            self.weight(name, *shape, 128) for name, shape in {"rows": (50, 1), "columns": (1, 50)}.items()
        )
        position = self.op("Concat", *(self.op("Expand", each, [50, 50, 128]) for each in (columns, rows)), axis=2)
        position = self.op("Reshape", position, [1, CELLS, CHANNELS])

        grid = self.op("Transpose", self.op("Reshape", "prev_bev", [BEV_SIDE, BEV_SIDE, CHANNELS]), perm=[2, 0, 1])
        grid = self.op("RotateTRT2", grid, self.op("Gather", "can_bus", 17), [100.0, 100.0], interpolation=1)
        rotated = self.op("Transpose", self.op("Reshape", grid, [1, CHANNELS, CELLS]), perm=[0, 2, 1])
        previous = self.op("Add", query, self.op("Mul", "use_prev_bev", self.op("Sub", rotated, query)))

        centres = (np.arange(BEV_SIDE) + 0.5) / BEV_SIDE
        cells = self.constant(np.stack(np.meshgrid(centres, centres), -1).reshape(1, CELLS, 1, 2))
        shapes, (points, share) = self.spatial_shapes(features), self.camera_points(cells)
        for layer in range(ENCODER_LAYERS):
            with self.module(f"layers.{layer}"):
                with self.module("temporal"):
                    query = self.layer_norm("norm", self.temporal_attention(query, position, previous, cells), CHANNELS)
                with self.module("cameras"):
                    query = self.layer_norm(
                        "norm", self.camera_attention(query, tokens, shapes, points, share), CHANNELS
                    )
                query = self.layer_norm("norm", self.feed_forward("ffn", query, CHANNELS, HIDDEN), CHANNELS)
        return query

    def self_attention(self, query: str, position: str) -> str:
        def heads(name: str, x: str, *order: int) -> str:
            split = self.op("Reshape", self.linear(name, x, CHANNELS, CHANNELS), [OBJECTS, HEADS, HEAD_SIZE])
            return self.op("Transpose", split, perm=order)

        placed = self.op("Add", query, position)
        q, k = self.op("Div", heads("q_proj", placed, 1, 0, 2), sqrt(HEAD_SIZE)), heads("k_proj", placed, 1, 2, 0)
        mixed = self.op("MatMul", self.op("Softmax", self.op("MatMul", q, k)), heads("v_proj", query, 1, 0, 2))
        mixed = self.op("Reshape", self.op("Transpose", mixed, perm=[1, 0, 2]), [1, OBJECTS, CHANNELS])
        return self.op("Add", query, self.linear("out_proj", mixed, CHANNELS, CHANNELS))

    def bev_attention(self, query: str, position: str, bev: str, centres: str) -> str:
        references = self.op("Unsqueeze", self.op("Sigmoid", self.op("Slice", centres, [0], [2], [2])), [2])
        offsets, logits = self.sampling(self.op("Add", query, position), batch=1, points=4)
        heads = self.deformable(bev, self.constant([[BEV_SIDE] * 2]), references, offsets, logits, batch=1)
        return self.op("Add", query, self.linear("output_proj", heads, CHANNELS, CHANNELS))

    def decoder(self, bev: str) -> None:
        query, position = (self.weight(name, 1, OBJECTS, CHANNELS) for name in ("query", "query_position"))
        centres = self.linear("reference_points", position, CHANNELS, 3)
        classes, boxes = [], []
        for layer in range(DECODER_LAYERS):
            with self.module(f"layers.{layer}"):
                with self.module("objects"):
                    query = self.layer_norm("norm", self.self_attention(query, position), CHANNELS)
                with self.module("bev"):
                    query = self.layer_norm("norm", self.bev_attention(query, position, bev, centres), CHANNELS)
                query = self.layer_norm("norm", self.feed_forward("ffn", query, CHANNELS, HIDDEN), CHANNELS)
                classes.append(self.mlp("classes", query, *[CHANNELS] * 3, CLASSES, normalize=True))
                boxes.append(self.mlp("boxes", query, *[CHANNELS] * 3, BOX))
                centres = self.op("Add", centres, self.op("Gather", boxes[-1], [0, 1, 4], axis=2))
        for name, layers in {"outputs_classes": classes, "outputs_coords": boxes}.items():
            self.op("Unsqueeze", self.op("Concat", *layers, axis=0), [1], output=name)


def build() -> onnx.ModelProto:
    net = BEVFormer(opset=13)
    with net.module("backbone"):
        features = net.resnet50(net.op("Squeeze", "image", [0]))
    with net.module("neck"):
        features = net.conv("output", net.conv("lateral", features, 2048, CHANNELS, 1), CHANNELS, CHANNELS, 3)
    with net.module("encoder"):
        bev = net.encoder(features)
        net.op("Transpose", bev, perm=[1, 0, 2], output="bev_embed")
    with net.module("decoder"):
        net.decoder(bev)
    inputs = {
        "image": [1, CAMERAS, 3, HEIGHT, WIDTH],
        "prev_bev": [CELLS, 1, CHANNELS],
        "use_prev_bev": [1],
        "can_bus": [18],
        "lidar2img": [1, CAMERAS, 4, 4],
    }
    outputs = {
        "bev_embed": [CELLS, 1, CHANNELS],
        "outputs_classes": [DECODER_LAYERS, 1, OBJECTS, CLASSES],
        "outputs_coords": [DECODER_LAYERS, 1, OBJECTS, BOX],
    }
    return net.model("bevformer_tiny_standin", inputs, outputs, weights_as_inputs=True)


if __name__ == "__main__":
    write(build, __doc__)
