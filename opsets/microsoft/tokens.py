"""Operators on strings and token ids: splitting, hashing, and the helpers of a search."""

from math import prod

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Factors, Free, Operator, check_rank, data_size
from graphkit.ops.standard.reduction import PerInputElement

from . import microsoft


@microsoft("Tokenizer")
class Tokenizer(Free):
    def shape(self, node: Node) -> Shape:
        return (*check_rank(node.inputs[0], 1, 2), data_size("words"))


@microsoft("MurmurHash3")
class MurmurHash3(PerInputElement):
    def dtype(self, node: Node) -> int:
        return dtypes.BY_NAME["uint32"] if node.attrs.get("positive", 1) else dtypes.INT32

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape


@microsoft("NGramHashMapping")
class NGramHashMapping(Operator):
    settings = range(1, 10)

    def shape(self, node: Node) -> list[Shape]:
        ids, history = node.inputs[0].shape, node.attrs["max_ngram_size"] - 1
        return [(*ids, history * node.attrs["n_head_per_ngram"]), (ids[0], history)]

    def cost(self, node: Node) -> Cost:
        """Each token's n ids are multiplied and mixed, and each hash takes a remainder."""
        mixing = {"tokens": node.inputs[0].size, "2 * n - 1": 2 * node.attrs["max_ngram_size"] - 1}
        return Cost(other=[mixing, {"|Y|": node.output.size}])


@microsoft("VarlenNGramHashMapping")
class VarlenNGramHashMapping(NGramHashMapping):
    """The tokens of all requests lie in one axis, and input 3 says where each request starts."""

    def dtype(self, node: Node) -> list[int]:
        ids = node.inputs[0].dtype
        return [ids, ids, dtypes.INT32, ids]

    def shape(self, node: Node) -> list[Shape]:
        hashes, (_, history) = super().shape(node)
        batch = node.inputs[3].size - 1
        return [
            hashes,
            (batch, history),
            (batch, history),
            (batch, node.attrs.get("state_update_capacity", 0), history),
        ]


@microsoft("NGramRepeatBlock")
class NGramRepeatBlock(Operator):
    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype

    def shape(self, node: Node) -> Shape:
        return node.inputs[1].shape

    def cost(self, node: Node) -> Cost:
        """Each token starts an n-gram, whose first n - 1 ids are compared with the latest ones."""
        return Cost(other={"tokens": node.inputs[0].size, "n - 1": node.attrs["ngram_size"] - 1})


@microsoft("BifurcationDetector")
class BifurcationDetector(PerInputElement):
    """Appends the predicted tokens to the current ones, up to the first that differs from the source."""

    def shape(self, node: Node) -> list[Shape]:
        current, predicted = node.inputs[1].shape[0], node.input(3)
        accepted = data_size("accepted", predicted.size, at_least=1) if predicted else 0
        return [(current + accepted,), node.inputs[2].shape]


@microsoft("DynamicTimeWarping")
class DynamicTimeWarping(Operator):
    """The cheapest path through a matrix of costs, which aligns Whisper's words with its audio."""

    def dtype(self, node: Node) -> int:
        return dtypes.INT32

    def shape(self, node: Node) -> Shape:
        rows, columns = check_rank(node.inputs[0], 2, 3)[-2:]
        return 2, data_size("path", rows + columns - 1, at_least=1)

    def cost(self, node: Node) -> Cost:
        """Each cell takes two comparisons and a sum."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 3})


@microsoft("WordConvEmbedding")
class WordConvEmbedding(Operator):
    """Embeds each word by a Conv over its characters' embeddings, a Tanh and a maximum."""

    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype

    def shape(self, node: Node) -> Shape:
        return check_rank(node.inputs[0], 2)[0], check_rank(node.inputs[1], 4)[0]

    def cost(self, node: Node) -> Cost:
        """A Conv over all positions of each word, padding included, then its bias, Tanh and maximum."""
        weight = node.inputs[1].shape
        outputs = node.output.size * (node.inputs[0].shape[1] - weight[2] + 1)
        other: Factors = {"Conv's outputs": outputs, "bias and maximum": 2}
        return Cost({"Conv's outputs": outputs, "kernel": prod(weight[1:])}, other, {"Tanh": outputs})
