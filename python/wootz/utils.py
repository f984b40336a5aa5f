"""Functions over trees: nests of lists, tuples and dicts, with anything else as a leaf.

A path names a leaf by its keys and indices, joined with dots: `layers.0.weight`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import Any

IsLeaf = Callable[[Any], bool] | None


def _is_branch(tree: Any, is_leaf: IsLeaf) -> bool:
    return isinstance(tree, dict | list | tuple) and not (is_leaf and is_leaf(tree))


def _items(tree: Any) -> Iterable[tuple[Any, Any]]:
    return tree.items() if isinstance(tree, dict) else enumerate(tree)


def _like(tree: Any, children: list[Any]) -> Any:
    if isinstance(tree, dict):
        return dict(zip(tree, children, strict=True))
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


def _leaves(tree: Any, path: str, is_leaf: IsLeaf) -> Iterator[tuple[str, Any]]:
    if not _is_branch(tree, is_leaf):
        yield path, tree
        return
    for key, child in _items(tree):
        yield from _leaves(child, f"{path}.{key}", is_leaf)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree` with `fn` of each leaf, and of what each of `rest` has in the same place."""
    if not _is_branch(tree, is_leaf):
        return fn(tree, *rest)
    children = [
        tree_map(fn, child, *[other[key] for other in rest], is_leaf=is_leaf)
        for key, child in _items(tree)
    ]
    return _like(tree, children)


def tree_map_with_path(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, path: Any = None
) -> Any:
    """Like `tree_map`, but `fn` gets the leaf's path first. `path` is that of `tree` itself."""
    if not _is_branch(tree, is_leaf):
        return fn(path, tree, *rest)
    start = f"{path}." if path else ""
    children = [
        tree_map_with_path(
            fn, child, *[other[key] for other in rest], is_leaf=is_leaf, path=f"{start}{key}"
        )
        for key, child in _items(tree)
    ]
    return _like(tree, children)


def tree_flatten(
    tree: Any,
    prefix: str = "",
    is_leaf: IsLeaf = None,
    destination: list[tuple[str, Any]] | dict[str, Any] | None = None,
) -> Any:
    """The (path, leaf) pairs of a tree, as a list, or added to the list or dict `destination`.

    `prefix` comes before each path, less its first character, which is meant to be a dot.
    """
    pairs = [(path[1:], leaf) for path, leaf in _leaves(tree, prefix, is_leaf)]
    if destination is None:
        return pairs
    if not isinstance(destination, list | dict):
        raise ValueError(
            f"tree_flatten: destination must be a list or a dict, got {type(destination).__name__}"
        )
    destination.update(pairs) if isinstance(destination, dict) else destination.extend(pairs)
    return destination


def tree_unflatten(tree: list[tuple[str, Any]] | dict[str, Any]) -> Any:
    """The tree with these (path, leaf) pairs. Numbers make lists, with `{}` in any gaps."""
    pairs = list(tree.items()) if isinstance(tree, dict) else list(tree)
    if len(pairs) == 1 and pairs[0][0] == "":
        return pairs[0][1]
    groups: dict[str, list[tuple[str, Any]]] = {}
    for path, leaf in pairs:
        key, _, below = path.partition(".")
        groups.setdefault(key, []).append((below, leaf))
    if "" in groups and all(path == "" for path, _ in pairs):
        raise ValueError(f"tree_unflatten: expected each path once, got one {len(pairs)} times")
    children = {key: tree_unflatten(group) for key, group in groups.items()}
    if not all(key.isdecimal() and str(int(key)) == key for key in children):
        return children
    return [children.get(str(i), {}) for i in range(max(map(int, children), default=-1) + 1)]


def tree_reduce(
    fn: Callable[[Any, Any], Any], tree: Any, initializer: Any = None, is_leaf: IsLeaf = None
) -> Any:
    """Folds the leaves with `fn(total, leaf)`, from `initializer` or else from the first leaf."""
    leaves = (leaf for _, leaf in _leaves(tree, "", is_leaf))
    return functools.reduce(fn, leaves, next(leaves, None) if initializer is None else initializer)


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """A tree with the leaves of both. Where both have one, `merge_fn` makes it from the two."""
    for kept, other in (tree_a, tree_b), (tree_b, tree_a):
        if other is None or (isinstance(other, dict | list | tuple) and len(other) == 0):
            return other if kept is None else kept
    if isinstance(tree_a, dict) and isinstance(tree_b, dict):
        keys = [*tree_a, *(key for key in tree_b if key not in tree_a)]
        return {key: tree_merge(tree_a.get(key), tree_b.get(key), merge_fn) for key in keys}
    if isinstance(tree_a, list | tuple) and isinstance(tree_b, list | tuple):
        return _like(tree_a, [tree_merge(a, b, merge_fn) for a, b in zip_longest(tree_a, tree_b)])
    if merge_fn is None:
        raise ValueError(
            "tree_merge: both trees have a leaf in one place, and there is no merge_fn"
        )
    return merge_fn(tree_a, tree_b)
