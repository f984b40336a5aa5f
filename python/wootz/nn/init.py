"""Initializers. Each makes a function from an array to a new one of the same shape."""

import math
from collections.abc import Callable
from typing import Literal

import wootz.core as mx

Initializer = Callable[[mx.array], mx.array]
Mode = Literal["fan_in", "fan_out"]


def _matrix_shape(name: str, a: mx.array) -> tuple[int, int]:
    if a.ndim != 2:
        raise ValueError(f"{name}: expected a matrix, got shape {a.shape}")
    return a.shape[0], a.shape[1]


def _fans(a: mx.array) -> dict[str, int]:
    """For a weight of (outputs, taps..., inputs)."""
    if a.ndim < 2:
        raise ValueError(f"a fan-in and a fan-out need at least 2 axes, got shape {a.shape}")
    return {"fan_in": math.prod(a.shape[1:]), "fan_out": math.prod(a.shape[:-1])}


def constant(value: float, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Every element is `value`."""
    return lambda a: mx.full(a.shape, value, dtype)


def normal(mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Normal elements."""
    return lambda a: mx.random.normal(a.shape, dtype, mean, std)


def uniform(low: float = 0.0, high: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """Uniform elements."""
    return lambda a: mx.random.uniform(low, high, a.shape, dtype)


def identity(dtype: mx.Dtype = mx.float32) -> Initializer:
    """The identity, for a square matrix."""

    def initializer(a: mx.array) -> mx.array:
        rows, columns = _matrix_shape("identity", a)
        if rows != columns:
            raise ValueError(f"identity: expected a square matrix, got shape {a.shape}")
        return mx.eye(rows, dtype=dtype)

    return initializer


def _with_deviation(a: mx.array, std: float, dtype: mx.Dtype, flat: bool) -> mx.array:
    bound = math.sqrt(3) * std
    return (uniform(-bound, bound, dtype) if flat else normal(0, std, dtype))(a)


def _glorot(dtype: mx.Dtype, flat: bool) -> Callable[..., mx.array]:
    def initializer(a: mx.array, gain: float = 1.0) -> mx.array:
        return _with_deviation(a, gain * math.sqrt(2 / sum(_fans(a).values())), dtype, flat)

    return initializer


def _he(dtype: mx.Dtype, flat: bool) -> Callable[..., mx.array]:
    def initializer(a: mx.array, mode: Mode = "fan_in", gain: float = 1.0) -> mx.array:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"the mode must be 'fan_in' or 'fan_out', got {mode!r}")
        return _with_deviation(a, gain / math.sqrt(_fans(a)[mode]), dtype, flat)

    return initializer


def glorot_normal(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """`f(a, gain=1)`: normal, with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _glorot(dtype, flat=False)


def glorot_uniform(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """`f(a, gain=1)`: uniform, with the deviation of `glorot_normal`."""
    return _glorot(dtype, flat=True)


def he_normal(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """`f(a, mode="fan_in", gain=1)`: normal, with a deviation of `gain / sqrt(fan)`."""
    return _he(dtype, flat=False)


def he_uniform(dtype: mx.Dtype = mx.float32) -> Callable[..., mx.array]:
    """`f(a, mode="fan_in", gain=1)`: uniform, with the deviation of `he_normal`."""
    return _he(dtype, flat=True)


def sparse(
    sparsity: float, mean: float = 0.0, std: float = 1.0, dtype: mx.Dtype = mx.float32
) -> Initializer:
    """A normal matrix with a random `sparsity` of each row, rounded up, set to zero."""

    def initializer(a: mx.array) -> mx.array:
        _, columns = _matrix_shape("sparse", a)
        ranks = mx.argsort(mx.argsort(mx.random.uniform(shape=a.shape)))
        return mx.where(ranks < math.ceil(sparsity * columns), 0, normal(mean, std, dtype)(a))

    return initializer


def orthogonal(gain: float = 1.0, dtype: mx.Dtype = mx.float32) -> Initializer:
    """A uniformly random matrix with orthonormal rows or columns, times `gain`."""

    def initializer(a: mx.array) -> mx.array:
        rows, columns = _matrix_shape("orthogonal", a)
        noise = mx.random.normal((max(rows, columns), min(rows, columns)))
        q, r = mx.linalg.qr(noise.astype(mx.float64))
        # QR's own choice of signs is not uniform (Mezzadri, 2007).
        q = gain * mx.where(mx.diagonal(r) < 0, -q, q)
        return (q if rows >= columns else q.T).astype(dtype)

    return initializer
