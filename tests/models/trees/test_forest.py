import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedids.detection.model import onnxruntime
from fedids.models.trees.forest import NO_SPLIT, UNIT, Forest, Tree, as_logits
from fedids.models.trees.gradients import Scores, StoredGradients
from fedids.storage.scratch import Scratch

WIDTH, CLASSES = 4, 3


def random_forest(seed, depth, trees):
    """Thresholds are whole numbers, as the features are, so that rows lie on them. A node may have no split."""
    random, forest = np.random.default_rng(seed), Forest.empty(depth, CLASSES)
    for _ in range(trees):
        tree = Tree.unsplit(depth)
        for node in range(2**depth - 1):
            if (node == 0 or tree.split_thresholds[(node - 1) // 2] < NO_SPLIT) and random.random() < 0.8:
                tree.split_features[node], tree.split_thresholds[node] = random.integers(WIDTH), random.integers(-2, 3)
        leaves = random.integers(-500, 500, (2**depth, CLASSES))
        forest = forest.with_tree(tree, leaves * (random.random(leaves.shape) < 0.5))
    return forest, random.integers(-3, 4, (50, WIDTH)).astype(np.float32)


def walk(forest, row):
    total = np.zeros(CLASSES)
    for features, thresholds, leaves in zip(*vars(forest).values(), strict=True):
        node = 0
        while node < len(features):
            node = 2 * node + (2 if row[features[node]] > thresholds[node] else 1)
        total += leaves[node - len(features)] / UNIT
    return total


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 3))
def test_the_arrays_and_the_onnx_graph_give_the_logits_of_a_walk_down_each_tree(seed, depth, trees):
    forest, features = random_forest(seed, depth, trees)
    expected = np.array([walk(forest, row) for row in features])
    session = onnxruntime.InferenceSession(forest.to_onnx(WIDTH).SerializeToString())
    assert (as_logits(forest.units(features)) == expected).all()
    assert (session.run(["logits"], {"features": features})[0] == expected).all()


@pytest.mark.parametrize("earlier_seed", [0, 1])
def test_earlier_scores_are_built_on_only_if_their_trees_are_the_first_of_these(earlier_seed):
    forest, features = random_forest(0, 3, 5)
    earlier = Scores.of(random_forest(earlier_seed, 3, 5)[0][:2], features, None, Scratch())
    assert (Scores.of(forest, features, earlier, Scratch()).units == forest.units(features)).all()


def test_gradients_of_a_case_worked_by_hand():
    """The chances are 1/2 and 1/2, then 3/4 and 1/4 at half the weight. The last row is fitted already."""
    units = np.array([[0, 0], [round(UNIT * np.log(3)), 0], [0, 10 * UNIT]], np.int32)
    targets = np.array([0, 1, 1]), np.array([1, 0.5, 1])
    found = StoredGradients.of(np.eye(3, dtype=np.float32), units, lambda *_: targets, Scratch())
    assert found.features.tolist() == np.eye(3)[:2].tolist()
    assert (found.downhill / UNIT).tolist() == [[1 / 2, -1 / 2], [-3 / 8, 3 / 8]]
    assert (found.hessians / UNIT).tolist() == [[1 / 4, 1 / 4], [3 / 32, 3 / 32]]
