"""ai.onnx.ml, the operators of classical machine learning. Their coefficients are attributes, not parameters."""

from math import prod

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Items, Node, Shape, dtypes
from graphkit.ops import Context, Cost, Factors, Free, Operator, Shapes, array, check_rank, data_size, op, schema
from graphkit.ops.forest import Forest
from graphkit.symbolic import Dim

ML = "ai.onnx.ml"
_FLOPS_PER_ELEMENT = {"Binarizer": 1, "Imputer": 1, "Normalizer": 3, "Scaler": 2}
_FLOPS_PER_SCORE = {"NONE": 0, "LOGISTIC": 1, "PROBIT": 1, "SOFTMAX": 5, "SOFTMAX_ZERO": 5}


def _rows(node: Node) -> Dim:
    """The number of samples. An input of rank 1 is one sample."""
    return prod(check_rank(node.inputs[0], 1, 2)[:-1])


def _count(node: Node, *names: str) -> int:
    """The total length of these list attributes."""
    return sum(len(node.attrs.get(name, ())) for name in names)


def _classes(node: Node) -> int:
    return _count(node, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


@op(*_FLOPS_PER_ELEMENT, domain=ML)
class Preprocessing(Operator):
    def dtype(self, node: Node) -> int:
        return dtypes.FLOAT if node.op in ("Normalizer", "Scaler") else node.inputs[0].dtype

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """A fixed number of FLOPs per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": _FLOPS_PER_ELEMENT[node.op]})


@op("CategoryMapper", "LabelEncoder", domain=ML)
class Lookup(Free):
    def dtype(self, node: Node) -> int:
        return schema.infer_with_onnx(node)[0][0]

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape


@op("OneHotEncoder", "FeatureVectorizer", "CastMap", domain=ML)
class Encoder(Free):
    def dtype(self, node: Node) -> int:
        return {"TO_STRING": dtypes.STRING, "TO_INT64": dtypes.INT64}.get(node.attrs.get("cast_to", ""), dtypes.FLOAT)

    def shape(self, node: Node) -> Shape:
        if node.op == "OneHotEncoder":
            return (*node.inputs[0].shape, _count(node, "cats_strings", "cats_int64s"))
        if node.op == "FeatureVectorizer":
            return node.inputs[0].shape[0] if node.inputs[0].rank > 1 else 1, sum(node.attrs["inputdimensions"])
        return 1, node.attrs.get("max_map", 1) if node.attrs.get("map_form") == "SPARSE" else data_size("entries")


@op("DictVectorizer", domain=ML)
class DictVectorizer(Free):
    def dtype(self, node: Node) -> int:
        declared = node.inputs[0].proto
        return dtypes.UNDEFINED if declared is None else declared.type.map_type.value_type.tensor_type.elem_type

    def shape(self, node: Node) -> Shape:
        return 1, _count(node, "string_vocabulary", "int64_vocabulary")


@op("ArrayFeatureExtractor", domain=ML)
class ArrayFeatureExtractor(Free):
    def shape(self, node: Node) -> Shape:
        return (*(node.inputs[0].shape[:-1] or (1,)), node.inputs[1].size)


@op("ZipMap", domain=ML)
class ZipMap(Free):
    def infer(self, node: Node, context: Context) -> None:
        """Each map counts as the bytes of one row of scores."""
        node.output.dtype, node.output.items = dtypes.FLOAT, Items(_rows(node), (_classes(node),))


class Predictor(Operator):
    """A regressor gives scores; a classifier gives labels, then scores."""

    def dtype(self, node: Node) -> list[int]:
        if not node.op.endswith("Classifier"):
            return [node.inputs[0].dtype if node.op == "TreeEnsemble" else dtypes.FLOAT]
        return [dtypes.STRING if node.attrs.get("classlabels_strings") else dtypes.INT64, dtypes.FLOAT]

    def shape(self, node: Node) -> Shapes:
        scores = (_rows(node), self.scores(node))
        return [scores[:1], scores] if node.op.endswith("Classifier") else scores

    def scores(self, node: Node) -> int:
        return _classes(node) or node.attrs.get("targets") or node.attrs.get("n_targets", 1)


@op("LinearClassifier", "LinearRegressor", "SVMRegressor", domain=ML)
class Linear(Predictor):
    def cost(self, node: Node) -> Cost:
        """Every sample takes one MAC per coefficient and support vector entry. Scores are shifted and transformed."""
        per_score = bool(_count(node, "intercepts", "rho")) + _FLOPS_PER_SCORE[node.attrs.get("post_transform", "NONE")]
        macs = {"samples": _rows(node), "coefficients": _count(node, "coefficients", "support_vectors")}
        return Cost(macs, {"samples": _rows(node), "scores": self.scores(node), "FLOPs per score": per_score})


@op("SVMClassifier", domain=ML)
class SVMClassifier(Linear):
    def scores(self, node: Node) -> int:
        """Without probabilities, there is a score for each pair of classes."""
        classes = _classes(node)
        is_pairwise = node.attrs.get("vectors_per_class") and not node.attrs.get("prob_a") and classes > 2
        return classes * (classes - 1) // 2 if is_pairwise else classes


@op("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", domain=ML)
class Trees(Predictor):
    observes = (0,)

    def cost(self, node: Node) -> Cost:
        """Each sample takes one comparison at every split on its path through each tree. Its values decide the path."""
        forest, rows = Forest.of(node), _rows(node)
        least, most = forest.path_lengths()
        shortest: Factors = {"samples": rows, "splits on the shortest paths": least}
        if least == most:
            return Cost(other=shortest)
        try:
            samples = array(node.inputs[0])
        except Unknown:
            return Cost(other=[shortest, {"further splits": data_size("comparisons", rows * (most - least))}])
        return Cost(other={"splits passed": forest.comparisons(np.atleast_2d(samples))})
