from collections import namedtuple
from operator import add

import pytest
from wootz import utils

TREE = {"a": [1, (2, 3)], "b": {"c": 4}}
PAIRS = [("a.0", 1), ("a.1.0", 2), ("a.1.1", 3), ("b.c", 4)]


def test_maps():
    Point = namedtuple("Point", "x y")
    assert utils.tree_map(add, TREE, TREE | {"more": 0}) == {"a": [2, (4, 6)], "b": {"c": 8}}
    assert utils.tree_map(str, Point(1, [2])).y == ["2"]
    assert utils.tree_map(len, TREE, is_leaf=lambda x: x is not TREE) == {"a": 2, "b": 1}
    paths = utils.tree_map_with_path(lambda path, _: path, TREE)
    assert paths == {"a": ["a.0", ("a.1.0", "a.1.1")], "b": {"c": "b.c"}}


def test_flattening():
    assert utils.tree_flatten(TREE) == PAIRS
    assert utils.tree_flatten(TREE, destination={}) == dict(PAIRS)
    assert utils.tree_flatten([5], ".top") == [("top.0", 5)]
    assert utils.tree_unflatten(PAIRS) == {"a": [1, [2, 3]], "b": {"c": 4}}
    assert utils.tree_unflatten({"2": 1, "0.07": 2}) == [{"07": 2}, {}, 1]
    assert utils.tree_unflatten(utils.tree_flatten(3)) == 3
    with pytest.raises(ValueError, match="each path once"):
        utils.tree_unflatten([("a", 1), ("a", 2)])


def test_reducing_and_merging():
    assert [utils.tree_reduce(add, TREE), utils.tree_reduce(add, TREE, 5)] == [10, 15]
    assert utils.tree_reduce(add, {}) is None
    assert utils.tree_merge({"a": [1, {}]}, {"a": [{}, 2, 3], "b": 4}) == {"a": [1, 2, 3], "b": 4}
    assert utils.tree_merge(TREE, {"b": {"c": 1}}, add)["b"] == {"c": 5}
    with pytest.raises(ValueError, match="no merge_fn"):
        utils.tree_merge(TREE, TREE)
