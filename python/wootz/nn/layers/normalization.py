"""Normalizations. Features are on the last axis, and statistics are taken in float32 or wider."""

import math
from collections.abc import Sequence

import wootz.core as mx
from wootz._precision import widened
from wootz.nn.layers.base import Module


def _channel_moments(x: mx.array) -> tuple[mx.array, mx.array]:
    """Over all but the last axis, in one pass: a channel is too long to stay in cache for two."""
    axes = range(x.ndim - 1)
    # The mean of a 16th of the elements is within 4 deviations of the mean of all, so taking the
    # moments about it loses at most 4 bits.
    centre = mx.stop_gradient(mx.mean(widened(x[: -(-len(x) // 16)]), axes))
    offsets = widened(x) - centre
    # As parts of one array, the two sums are due at once, and so become one kernel.
    shift, square = mx.stack([mx.mean(offsets, axes), mx.mean(offsets * offsets, axes)])
    return centre + shift, mx.maximum(0, square - shift * shift)


def _normalized_batch(
    x: mx.array, mean: mx.array, spread: mx.array, weight: mx.array, bias: mx.array
) -> mx.array:
    return (widened(x) - mean) * (spread * weight) + bias


_normalized_by_own_moments = mx.custom_function(_normalized_batch)


@_normalized_by_own_moments.vjp
def _normalized_batch_vjp(
    primals: tuple[mx.array, ...], cotangent: mx.array, _: mx.array
) -> tuple[mx.array | None, ...]:
    """In two passes over `x`. The moments' share is in that of `x`, whose moments they are."""
    x, mean, spread, weight, _bias = primals
    axes, count = range(x.ndim - 1), math.prod(x.shape[:-1])
    along = mx.sum(cotangent * (widened(x) - mean), axes) * spread
    level = mx.sum(cotangent, axes)
    # The offsets are written out twice so that neither pass stores them for the other.
    rest = cotangent - level / count - (widened(x) - mean) * (along * spread / count)
    return rest * (spread * weight), None, None, along, level


class _Norm(Module):
    def __init__(self, dims: int, eps: float, affine: bool) -> None:
        super().__init__()
        self.eps = eps
        if affine:
            self.weight, self.bias = mx.ones((dims,)), mx.zeros((dims,))

    def _standardized(self, x: mx.array, axes: Sequence[int]) -> mx.array:
        offsets = x - mx.mean(x, axes, keepdims=True)
        return offsets * mx.rsqrt(mx.mean(mx.square(offsets), axes, keepdims=True) + self.eps)

    def _narrowed(self, y: mx.array, x: mx.array) -> mx.array:
        """`y` in the dtype that `x` and the parameters promote to."""
        dtype = x.dtype if mx.issubdtype(x.dtype, mx.floating) else y.dtype
        return y.astype(mx.result_type(dtype, self.weight.dtype) if "weight" in self else dtype)

    def _finish(self, y: mx.array, x: mx.array) -> mx.array:
        return self._narrowed(y * self.weight + self.bias if "weight" in self else y, x)


class LayerNorm(Module):
    """Gives the last axis a mean of 0 and a variance of 1, then scales and shifts it."""

    def __init__(
        self, dims: int, eps: float = 1e-5, affine: bool = True, bias: bool = True
    ) -> None:
        super().__init__()
        self.dims, self.eps = dims, eps
        if affine:
            self.weight = mx.ones((dims,))
        if affine and bias:
            self.bias = mx.zeros((dims,))

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.layer_norm(x, self.get("weight"), self.get("bias"), self.eps)


class RMSNorm(Module):
    """Divides the last axis by its root mean square, then scales it."""

    def __init__(self, dims: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.weight, self.eps = mx.ones((dims,)), eps

    def _extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, eps={self.eps}"

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.rms_norm(x, self["weight"], self.eps)


class InstanceNorm(_Norm):
    """Standardizes each channel of each example over its spatial axes."""

    def __init__(self, dims: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(dims, eps, affine)
        self.dims = dims

    def _extra_repr(self) -> str:
        return f"{self.dims}, eps={self.eps}, affine={'weight' in self}"

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim < 3:
            raise ValueError(f"InstanceNorm: expected at least 3 axes, got shape {x.shape}")
        return self._finish(self._standardized(widened(x), range(1, x.ndim - 1)), x)


class GroupNorm(_Norm):
    """Standardizes each group of channels of each example.

    Channel `c` is in group `c % num_groups`. With `pytorch_compatible`, neighbours share a group.
    """

    def __init__(
        self,
        num_groups: int,
        dims: int,
        eps: float = 1e-5,
        affine: bool = True,
        pytorch_compatible: bool = False,
    ) -> None:
        super().__init__(dims, eps, affine)
        if num_groups < 1 or dims % num_groups:
            raise ValueError(f"GroupNorm: {dims} channels do not divide into {num_groups} groups")
        self.num_groups, self.dims, self.pytorch_compatible = num_groups, dims, pytorch_compatible

    def _extra_repr(self) -> str:
        settings = f"affine={'weight' in self}, pytorch_compatible={self.pytorch_compatible}"
        return f"{self.num_groups}, {self.dims}, eps={self.eps}, {settings}"

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim < 2 or x.shape[-1] % self.num_groups:
            raise ValueError(f"GroupNorm: expected shape (batch, ..., {self.dims}), got {x.shape}")
        batch, *spatial, channels = x.shape
        size = channels // self.num_groups
        groups = (self.num_groups, size) if self.pytorch_compatible else (size, self.num_groups)
        grouped = mx.reshape(widened(x), (batch, math.prod(spatial), *groups))
        y = self._standardized(grouped, (1, 3 if self.pytorch_compatible else 2))
        return self._finish(mx.reshape(y, x.shape), x)


class BatchNorm(_Norm):
    """Standardizes each channel over all other axes (Ioffe and Szegedy, 2015).

    With `track_running_stats`, training also keeps moving averages, which `eval` mode then uses.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine)
        self.num_features, self.momentum = num_features, momentum
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean, self.running_var = (
                mx.zeros((num_features,)),
                mx.ones((num_features,)),
            )
            self.freeze(keys=self._never_trained())

    def _never_trained(self) -> list[str]:
        return ["running_mean", "running_var"]

    def _extra_repr(self) -> str:
        settings = f"affine={'weight' in self}, track_running_stats={self.track_running_stats}"
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, {settings}"

    def _track(self, name: str, statistic: mx.array) -> None:
        average = widened(self[name])
        average = average + self.momentum * (mx.stop_gradient(statistic) - average)
        self[name] = average.astype(self[name].dtype)

    def __call__(self, x: mx.array) -> mx.array:
        if x.ndim < 2 or x.shape[-1] != self.num_features:
            expected = f"(batch, ..., {self.num_features})"
            raise ValueError(f"BatchNorm: expected shape {expected}, got {x.shape}")
        affine = self.get("weight", mx.ones(x.shape[-1])), self.get("bias", mx.zeros(x.shape[-1]))
        if self.track_running_stats and not self.training:
            spread = mx.rsqrt(widened(self.running_var) + self.eps)
            return self._narrowed(_normalized_batch(x, self.running_mean, spread, *affine), x)
        mean, variance = _channel_moments(x)
        if self.track_running_stats:
            count = math.prod(x.shape[:-1])
            self._track("running_mean", mean)
            self._track("running_var", variance * (count / max(count - 1, 1)))
        spread = mx.rsqrt(variance + self.eps)
        return self._narrowed(_normalized_by_own_moments(x, mean, spread, *affine), x)
