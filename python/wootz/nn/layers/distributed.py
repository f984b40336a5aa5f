"""MLX's sharded layers, for a group of one process: its shard is the whole of each weight."""

from collections.abc import Callable
from typing import Any

import wootz.core as mx
from wootz.nn.layers.base import Module
from wootz.nn.layers.linear import Linear
from wootz.nn.layers.quantized import QuantizedLinear
from wootz.utils import tree_map

Group = mx.distributed.Group
Segments = int | list[int] | list[float]
_SHARDINGS = ("all-to-sharded", "sharded-to-all")


def _check(sharding: str) -> None:
    if sharding not in _SHARDINGS:
        raise ValueError(f"the sharding must be one of {', '.join(_SHARDINGS)}, got {sharding!r}")


class _ShardedLinear(Linear):
    def __init__(
        self, input_dims: int, output_dims: int, bias: bool = True, group: Group | None = None
    ) -> None:
        super().__init__(input_dims, output_dims, bias)
        self.group = group or mx.distributed.init()

    @classmethod
    def from_linear(
        cls, linear_layer: Module, *, segments: Segments = 1, group: Group | None = None
    ) -> Module:
        outputs, inputs = linear_layer.weight.shape
        return cls(inputs, outputs, "bias" in linear_layer, group).update(linear_layer.parameters())


class _ShardedQuantizedLinear(QuantizedLinear):
    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        group_size: int = 64,
        bits: int = 4,
        mode: str = "affine",
        group: Group | None = None,
    ) -> None:
        super().__init__(input_dims, output_dims, bias, group_size, bits, mode)
        self.group = group or mx.distributed.init()

    @classmethod
    def from_quantized_linear(
        cls,
        quantized_linear_layer: QuantizedLinear,
        *,
        segments: Segments = 1,
        group: Group | None = None,
    ) -> Module:
        given = quantized_linear_layer
        outputs, inputs = given._dense_shape()
        return cls(inputs, outputs, "bias" in given, **given._format(), group=group).update(
            given.parameters()
        )


class AllToShardedLinear(_ShardedLinear):
    """A `Linear` whose outputs are divided among the group."""


class ShardedToAllLinear(_ShardedLinear):
    """A `Linear` whose inputs are divided among the group."""


class QuantizedAllToShardedLinear(_ShardedQuantizedLinear):
    """A `QuantizedLinear` whose outputs are divided among the group."""


class QuantizedShardedToAllLinear(_ShardedQuantizedLinear):
    """A `QuantizedLinear` whose inputs are divided among the group."""


class FullyShardedModule(Module):
    """Divides the parameters among the group, and casts them to `compute_dtype` for each call."""

    def __init__(
        self, module: Module, group: Group | None = None, compute_dtype: mx.Dtype | None = None
    ) -> None:
        super().__init__()
        self.module, self.compute_dtype = module, compute_dtype

    def _gathered(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def cast(x: mx.array) -> mx.array:
            return (
                x.astype(self.compute_dtype or x.dtype)
                if mx.issubdtype(x.dtype, mx.floating)
                else x
            )

        own = self.module.parameters()
        self.module.update(tree_map(cast, own))
        try:
            return method(*args, **kwargs)
        finally:
            self.module.update(own)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._gathered(self.module, *args, **kwargs)

    def as_linear(self, *args: Any, **kwargs: Any) -> Any:
        return self._gathered(self.module.as_linear, *args, **kwargs)


def fully_shard(
    module: Module, *, group: Group | None = None, compute_dtype: mx.Dtype | None = None
) -> Module:
    """Wraps `module` in a `FullyShardedModule`."""
    return FullyShardedModule(module, group, compute_dtype)


def shard_linear(
    module: Module, sharding: str, *, segments: Segments = 1, group: Group | None = None
) -> Module:
    """The sharded form of a `Linear` or a `QuantizedLinear`."""
    _check(sharding)
    which = _SHARDINGS.index(sharding)
    if isinstance(module, QuantizedLinear):
        quantized = (QuantizedAllToShardedLinear, QuantizedShardedToAllLinear)[which]
        return quantized.from_quantized_linear(module, segments=segments, group=group)
    return (AllToShardedLinear, ShardedToAllLinear)[which].from_linear(
        module, segments=segments, group=group
    )


def shard_inplace(
    module: Module,
    sharding: str | Callable[..., Any],
    *,
    segments: Segments = 1,
    group: Group | None = None,
) -> None:
    """Leaves `module` with this process's share of each parameter, which is all of it."""
    if isinstance(sharding, str):
        _check(sharding)


def sum_gradients(group: Group) -> Callable[[mx.array], mx.array]:
    """The identity, whose gradient is summed over the group."""
    return lambda x: x
