"""What several kinds of layer need to make and to describe themselves."""

import math
from collections.abc import Iterable, Sequence

import wootz.core as mx
from wootz.nn.layers.base import Module

Sizes = int | Sequence[int]


def uniform_for(fan_in: int, *shape: int) -> mx.array:
    """New weights, within `1 / sqrt(fan_in)` of zero."""
    bound = 1 / math.sqrt(max(fan_in, 1))
    return mx.random.uniform(-bound, bound, shape)


def per_axis(layer: Module, name: str, value: Sizes, rank: int) -> tuple[int, ...]:
    """One integer for each spatial axis, from one for all or one for each."""
    values = tuple(value) if isinstance(value, Iterable) else (value,) * rank
    if len(values) != rank or not all(hasattr(each, "__index__") for each in values):
        raise ValueError(
            f"{type(layer).__name__}: {name} must be an integer or {rank} of them, got {value!r}"
        )
    return tuple(map(int, values))


def linear_repr(layer: Module, outputs: int, inputs: int) -> str:
    return f"input_dims={inputs}, output_dims={outputs}, bias={'bias' in layer}"
