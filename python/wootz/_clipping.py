"""The two halves of clipping gradients, between which ranks may add up their shares."""

from typing import Any

import wootz.core as mx
from wootz._precision import narrowed, widened
from wootz.utils import tree_flatten, tree_map


def squared_norm(grads: Any) -> mx.array:
    squares = [mx.sum(mx.square(mx.abs(widened(g)))) for _, g in tree_flatten(grads)]
    return sum(squares, mx.array(0.0))


def clipped(grads: Any, norm: mx.array, max_norm: float) -> tuple[Any, mx.array]:
    factor = mx.minimum(max_norm / (norm + 1e-6), 1)
    return tree_map(lambda g: narrowed(g * factor, g), grads), norm
