"""Strings and encoded images. Editing and decoding them is free; matching takes one FLOP per element."""

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Free, broadcast, check_rank, data_size, op
from graphkit.ops.standard.reduction import PerInputElement
from graphkit.ops.standard.selection import computed_size


@op("StringConcat")
class StringConcat(Free):
    def shape(self, node: Node) -> Shape:
        return broadcast(*(value.shape for value in node.inputs))


@op("StringNormalizer")
class StringNormalizer(Free):
    def shape(self, node: Node) -> Shape:
        shape = check_rank(node.inputs[0], 1, 2)
        if not node.attrs.get("stopwords"):
            return shape
        return (*shape[:-1], computed_size(node, -1, data_size("words", shape[-1], at_least=1)))


@op("StringSplit")
class StringSplit(Free):
    def dtype(self, node: Node) -> list[int]:
        return [dtypes.STRING, dtypes.INT64]

    def shape(self, node: Node) -> list[Shape]:
        shape, splits = node.inputs[0].shape, node.attrs.get("maxsplit", -1)
        return [(*shape, computed_size(node, -1, data_size("words", splits + 1 if splits >= 0 else None))), shape]


@op("RegexFullMatch")
class RegexFullMatch(PerInputElement):
    def dtype(self, node: Node) -> int:
        return dtypes.BOOL

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape


@op("TfIdfVectorizer")
class TfIdfVectorizer(PerInputElement):
    def dtype(self, node: Node) -> int:
        return dtypes.FLOAT

    def shape(self, node: Node) -> Shape:
        return (*check_rank(node.inputs[0], 1, 2)[:-1], max(node.attrs["ngram_indexes"]) + 1)


@op("ImageDecoder")
class ImageDecoder(Free):
    def shape(self, node: Node) -> Shape:
        channels = 1 if node.attrs.get("pixel_format") == "Grayscale" else 3
        return data_size("height", at_least=1), data_size("width", at_least=1), channels
