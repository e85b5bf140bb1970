"""Layers that name the batch axis of each of their inputs and outputs."""

from collections.abc import Mapping, Sequence

from graphkit.ir import Node
from graphkit.ops import axis_of, setting
from graphkit.passes.dynamic_batch.rules.base import MICROSOFT, Lane, Rule, batches, register


class Layer(Rule):
    """`first` are the inputs with the batch in front. `masks` have it there if they have so many axes."""

    def __init__(self, *first: int, masks: Mapping[int, Sequence[int]] | None = None) -> None:
        self.first, self.masks = first, masks or {}

    def lanes(self, node: Node) -> list[Lane]:
        size, inputs = node.inputs[0].shape[0], list(self.first)
        for index, ranks in self.masks.items():
            mask = node.input(index)
            if mask and mask.rank in ranks and mask.shape[0] == size:
                inputs.append(index)
            elif mask and mask.rank == 1 and 1 in ranks:
                return []  # It packs several vectors, each with one element for each sample.
        return [Lane(dict.fromkeys(inputs, 0), [0])]


register(Layer(0), "Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "AveragePool", "LpPool", "LRN", "Col2Im")
register(Layer(0), "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "DepthToSpace", "SpaceToDepth", "STFT")
register(Layer(0), "InstanceNormalization", "GroupNormalization", "Multinomial", "ImageScaler", "Crop")
register(Layer(0, 1), "GridSample")
register(Layer(0, 2, 4), "DeformConv")
register(Layer(0, 1, 2), "TensorScatter")
register(Layer(0, 1, 2, 4, 5, 6, masks={3: [4]}), "Attention")
for _name in ("NhwcConv", "QLinearConv", "QLinearAveragePool", "QLinearGlobalAveragePool", "NhwcMaxPool", "GroupNorm"):
    register(Layer(0), _name, domain=MICROSOFT)
register(Layer(0), "BiasSplitGelu", domain=MICROSOFT)
register(Layer(0, 1), "GridSample", domain=MICROSOFT)
register(Layer(0, 3), "FusedConv", "NhwcFusedConv", domain=MICROSOFT)
register(Layer(0, 4), "SkipGroupNorm", domain=MICROSOFT)
register(Layer(0, masks={1: [2]}), "RotaryEmbedding", domain=MICROSOFT)
register(Layer(0, 1, 7, masks={8: [2]}), "EmbedLayerNormalization", domain=MICROSOFT)
register(Layer(0, 1, 2, 6, 7, masks={4: [1, 2, 3], 5: [4]}), "MultiHeadAttention", domain=MICROSOFT)
register(Layer(0, 1, 2, 3, 4, 5, 9, masks={10: [4]}), "GroupQueryAttention", domain=MICROSOFT)
for _name in ("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "Normalizer", "Scaler"):
    register(Layer(0), _name, domain="ai.onnx.ml")
register(Layer(0), "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", domain="ai.onnx.ml")


@batches("MaxPool")
class MaxPool(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        """Its indices count through the whole batch, so they would differ from one sample to the next."""
        return [] if any(value.is_used for value in node.outputs[1:]) else [Lane({0: 0}, [0])]


@batches("BatchNormalization")
class BatchNorm(Rule):
    mixes = "normalizes"

    def lanes(self, node: Node) -> list[Lane]:
        if node.attrs.get("training_mode") or any(node.outputs[1:]):
            return []
        return [Lane({0: 0}, [0])]


@batches("DynamicQuantizeLinear")
@batches("DynamicQuantizeMatMul", "DynamicQuantizeLSTM", domain=MICROSOFT)
class DynamicQuantizer(Rule):
    mixes = "computes one scale"
    remedy = "Open the batch before quantizing, or quantize statically"


@batches("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
class SkipNorm(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        x, skip = node.inputs[0].shape, node.inputs[1].shape
        return [Lane({0: 0, 1: 0} if len(x) == len(skip) and x[0] == skip[0] else {0: 0}, [0])]


@batches("RotaryEmbedding")
class Rotary(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        return [Lane(dict.fromkeys((0, 3) if node.input(3) else (0, 1, 2), 0), [0])]


@batches("Attention", domain=MICROSOFT)
class PackedAttention(Layer):
    """Its cache holds keys and values together, with the batch on the second axis."""

    def __init__(self) -> None:
        super().__init__(0, masks={3: [1, 2, 3, 4], 5: [4]})

    def lanes(self, node: Node) -> list[Lane]:
        return [Lane({**lane.inputs, 4: 1}, [0, 1]) for lane in super().lanes(node)]


@batches("MatMulNBits", "MatMulBnb4", "GemmFastGelu", domain=MICROSOFT)
class Linear(Rule):
    mixes = "sums"

    def lanes(self, node: Node) -> list[Lane]:
        return [Lane({0: axis}, [axis]) for axis in range(node.inputs[0].rank - 1)]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0,)


@batches("LSTM", "GRU", "RNN")
class Recurrent(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        if node.attrs.get("layout"):
            return [Lane({0: 0, 4: 0, 5: 0, 6: 0}, [0])]
        return [Lane({0: 1, 4: 0, 5: 1, 6: 1}, [2, 1])]


@batches("ReverseSequence")
class ReverseSequence(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        axis = node.attrs.get("batch_axis", 1)
        return [Lane({0: axis, 1: 0}, [axis])]


@batches("DFT")
class Fourier(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        given, rank = setting(node, "axis", 2) or [1 if node.opset < 20 else -2], node.inputs[0].rank
        return [Lane({0: axis}, [axis]) for axis in range(rank - 1) if axis != axis_of(int(given[0]), rank)]
