"""Boosted trees as arrays: LightGBM fits them, and scoring needs only this file.

Every tree is padded to one full depth, so that rows descend in step with no branch to mispredict.
Features are finite numbers, and none is categorical.
"""

from typing import Any

import numpy as np

from recsys.arrays import Array, Arrays, Floats
from recsys.kernels.parallel import in_parallel, kernel
from recsys.system.machine import cores

BLOCK = 128  # rows that descend a tree together


def fit_trees(features: Floats, target: Array, rounds: int, settings: dict[str, Any], **rows: Any) -> Arrays:
    """Fit `rounds` trees with LightGBM, and export them for `predict_trees`.

    `settings` are LightGBM's parameters; `rows` go to its `Dataset`, such as `weight`, `group` and `init_score`.
    """
    import lightgbm

    fixed = {"verbosity": -1, "deterministic": True, "force_col_wise": True, "use_missing": False}
    settings = {"max_depth": 6, "num_threads": cores()} | settings | fixed
    booster = lightgbm.train(settings, lightgbm.Dataset(features, target, **rows), rounds)
    return export_trees(booster.dump_model())


def export_trees(dump: dict[str, Any]) -> Arrays:
    """Lay LightGBM's trees out as heaps: node n has the children 2n + 1 and 2n + 2."""
    roots = [tree["tree_structure"] for tree in dump["tree_info"]]
    inner = 2 ** max(map(_depth, roots)) - 1
    feature = np.zeros((len(roots), inner), np.uint32)
    threshold = np.full((len(roots), inner), np.finfo(np.float32).max, float)
    value = np.zeros((len(roots), inner + 1), np.float32)
    pending = [(tree, 0, root) for tree, root in enumerate(roots)]
    while pending:
        tree, position, node = pending.pop()
        if position >= inner:
            value[tree, position - inner] = node["leaf_value"]
        elif "leaf_value" in node:
            pending.append((tree, 2 * position + 1, node))
        else:
            feature[tree, position], threshold[tree, position] = node["split_feature"], node["threshold"]
            pending += [(tree, 2 * position + 1, node["left_child"]), (tree, 2 * position + 2, node["right_child"])]
    rounded = threshold.astype(np.float32)  # rounding down keeps every float32 on its side
    rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return {"feature": feature, "threshold": rounded, "value": value}


def _depth(node: dict[str, Any]) -> int:
    return 0 if "leaf_value" in node else 1 + max(_depth(node["left_child"]), _depth(node["right_child"]))


def predict_trees(trees: Arrays, features: Floats) -> Floats:
    """The sum of the trees' leaves for each row: LightGBM's raw score."""
    total = np.zeros(len(features), np.float32)
    rows = np.ascontiguousarray(features, np.float32)
    in_parallel(_descend, len(rows), trees["feature"], trees["threshold"], trees["value"], rows, total, grain=2048)
    return total


@kernel
def _descend(start: int, stop: int, feature: Array, threshold: Array, value: Array, rows: Array, total: Array) -> None:
    inner = np.uint32(feature.shape[1])
    depth = round(np.log2(inner + 1))
    node = np.empty(BLOCK, np.uint32)
    for first in range(start, stop, BLOCK):
        block, sums = rows[first : min(first + BLOCK, stop)], total[first : min(first + BLOCK, stop)]
        for tree in range(len(value)):
            split_feature, split_at, leaves = feature[tree], threshold[tree], value[tree]
            node[:] = 0
            for _ in range(depth):
                for row in range(len(block)):
                    at = node[row]
                    node[row] = 2 * at + 1 + (block[row, split_feature[at]] > split_at[at])
            for row in range(len(block)):
                sums[row] += leaves[node[row] - inner]
