"""The decision trees of a tree ensemble, read from either of ONNX's two encodings, and the paths through them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Tensor

LEAF = -1
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER = _MODES.index("BRANCH_MEMBER")


@dataclass(frozen=True)
class Forest:
    """All trees share one numbering of their splits. A root or a child is such a number, or LEAF."""

    roots: Array
    children: Array  # [2, splits]: where a sample goes if the test fails, and if it holds
    modes: Array  # positions in _MODES
    thresholds: Array
    attrs: Mapping[str, Any]

    @staticmethod
    def of(node: Node) -> Forest:
        attrs = node.attrs
        if node.op == "TreeEnsemble":
            ids = [_listed(attrs, f"nodes_{side}nodeids") for side in ("false", "true")]
            is_leaf = [_listed(attrs, f"nodes_{side}leafs") for side in ("false", "true")]
            roots, modes, splits = (_listed(attrs, name) for name in ("tree_roots", "nodes_modes", "nodes_splits"))
            return Forest(roots, np.where(is_leaf, LEAF, ids), modes, splits, attrs)
        trees, names = attrs["nodes_treeids"], attrs["nodes_modes"]
        keys = zip(trees, attrs["nodes_nodeids"], strict=True)
        number = {key: LEAF if names[index] == "LEAF" else index for index, key in enumerate(keys)}
        children = [
            [
                LEAF if name == "LEAF" else number[tree, child]
                for tree, child, name in zip(trees, ids, names, strict=True)
            ]
            for ids in (attrs["nodes_falsenodeids"], attrs["nodes_truenodeids"])
        ]
        first: dict[int, int] = {}  # a tree's first entry is its root
        for (tree, _), index in number.items():
            first.setdefault(tree, index)
        modes = np.array([LEAF if name == "LEAF" else _MODES.index(name) for name in names])
        thresholds = _listed(attrs, "nodes_values_as_tensor" if "nodes_values_as_tensor" in attrs else "nodes_values")
        return Forest(np.array(list(first.values())), np.array(children), modes, thresholds, attrs)

    def path_lengths(self) -> tuple[int, int]:
        """The fewest and the most splits that one sample can pass, summed over the trees."""
        shortest, longest = (np.zeros(self.children.shape[1] + 1, np.int64) for _ in range(2))  # LEAF is the last
        levels, level = [], np.unique(self.roots[self.roots != LEAF])
        while level.size:
            levels.append(level)
            if len(levels) > self.children.shape[1]:
                raise Unknown("its trees have a cycle")
            below = self.children[:, level]
            level = np.unique(below[below != LEAF])
        for level in reversed(levels):
            shortest[level] = 1 + shortest[self.children[:, level]].min(axis=0)
            longest[level] = 1 + longest[self.children[:, level]].max(axis=0)
        return int(shortest[self.roots].sum()), int(longest[self.roots].sum())

    def comparisons(self, samples: Array) -> int:
        """The splits that these samples pass, in all trees."""
        features, members = _listed(self.attrs, "nodes_featureids"), self._members()
        missing_is_true = np.resize(_listed(self.attrs, "nodes_missing_value_tracks_true"), len(features)) != 0
        count = 0
        for root in self.roots[self.roots != LEAF]:
            rows, splits = np.arange(len(samples)), np.full(len(samples), root)
            while rows.size:
                count += rows.size
                values, modes = samples[rows, features[splits]], self.modes[splits]
                holds = np.isnan(values) & missing_is_true[splits]
                for mode, test in enumerate(_TESTS):
                    holds |= (modes == mode) & test(values, self.thresholds[splits])
                for index in np.flatnonzero(modes == _MEMBER):
                    holds[index] |= values[index] in members[splits[index]]
                splits = self.children[holds.astype(int), splits]
                rows, splits = rows[splits != LEAF], splits[splits != LEAF]
        return count

    def _members(self) -> dict[int, Array]:
        """The set of each split that tests membership. The attribute ends each set with a NaN."""
        values = _listed(self.attrs, "membership_values")
        sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
        return dict(zip(np.flatnonzero(self.modes == _MEMBER).tolist(), sets, strict=False))


def _listed(attrs: Mapping[str, Any], name: str) -> Array:
    given = attrs.get(name, [])
    return given.array() if isinstance(given, Tensor) else np.array(given)
