"""Layers whose parameters are divided among a group of processes."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, ClassVar, TypeVar

import wootz.core as mx
from wootz.nn.layers._shared import linear_repr, uniform_for
from wootz.nn.layers.base import Module
from wootz.nn.layers.quantized import QuantizedLinear, _Quantized
from wootz.utils import tree_flatten, tree_map, tree_map_with_path

Group = mx.distributed.Group
Segments = int | list[int] | list[float]
Layer = TypeVar("Layer", bound="_Sharded")


def _share(length: int, group: Group, what: str) -> int:
    if length % group.size():
        raise ValueError(f"{what} must divide among {group.size()} ranks, and is {length}")
    return length // group.size()


def _bounds(length: int, segments: Segments, path: str) -> list[int]:
    """Where each segment starts, and where the last ends."""
    if isinstance(segments, int):
        if segments < 1 or length % segments:
            raise ValueError(f"{path}: an axis of {length} has no {segments} equal segments")
        return [length // segments * index for index in range(segments + 1)]
    cuts = [round(cut * length) if isinstance(cut, float) else cut for cut in segments]
    bounds = [0, *cuts, length]
    if bounds != sorted(bounds):
        raise ValueError(f"{path}: segments must rise from 0 to {length}, got {segments}")
    return bounds


def _shard(path: str, whole: mx.array, axis: int, segments: Segments, group: Group) -> mx.array:
    """This rank's share of each segment of an axis."""
    if not -whole.ndim <= axis < whole.ndim:
        raise ValueError(f"{path} of shape {whole.shape} has no axis {axis} to shard")
    picks = []
    for start, stop in pairwise(_bounds(whole.shape[axis], segments, path)):
        share = _share(stop - start, group, f"a segment of axis {axis} of {path}")
        picks.append(start + group.rank() * share + mx.arange(share))
    # A slice would keep the whole array's memory.
    return mx.take(whole, mx.concatenate(picks), axis) if group.size() > 1 else whole


def _divides_inputs(sharding: str) -> bool:
    if sharding not in ("all-to-sharded", "sharded-to-all"):
        raise ValueError(f"the sharding must be all-to-sharded or sharded-to-all, got {sharding!r}")
    return sharding == "sharded-to-all"


def _axis_of(path: str, parameter: mx.array, divides_inputs: bool) -> int | None:
    """The axis to divide in a parameter of a linear layer, or of a stack of them."""
    if path.endswith("bias"):
        return None if divides_inputs else -1
    return -1 if divides_inputs else max(parameter.ndim - 2, 0)


def sum_gradients(group: Group) -> Callable[[mx.array], mx.array]:
    """The identity, whose gradient is summed over the group.

    It goes where a value that all ranks share enters work that is divided among them.
    """
    if group.size() == 1:
        return lambda x: x

    identity = mx.custom_function(lambda x: x)
    identity.vjp(lambda _, cotangent, __: mx.distributed.all_sum(cotangent, group=group))
    return identity


class _Sharded(Module):
    """A linear layer with a share of the outputs, or with `_DIVIDES_INPUTS`, of the inputs."""

    _DIVIDES_INPUTS: ClassVar[bool]

    def _join(self, input_dims: int, output_dims: int, group: Group | None) -> tuple[int, int]:
        """Returns the numbers of this rank's inputs and outputs."""
        self.group = group or mx.distributed.init()
        self._output_dims, self._input_dims = output_dims, input_dims
        if self._DIVIDES_INPUTS:
            return _share(input_dims, self.group, "input_dims"), output_dims
        return input_dims, _share(output_dims, self.group, "output_dims")

    def _take_from(self: Layer, whole: Module, segments: Segments) -> Layer:
        def own(path: str, parameter: mx.array) -> mx.array:
            axis = _axis_of(path, parameter, self._DIVIDES_INPUTS)
            return (
                parameter if axis is None else _shard(path, parameter, axis, segments, self.group)
            )

        return self.update(tree_map_with_path(own, whole.parameters()))

    def _extra_repr(self) -> str:
        return linear_repr(self, self._output_dims, self._input_dims)

    def _affine(self, x: mx.array, product: Callable[[mx.array], mx.array]) -> mx.array:
        if self._DIVIDES_INPUTS:
            y = mx.distributed.all_sum(product(x), group=self.group)
        else:
            y = product(sum_gradients(self.group)(x))
        return y + self["bias"] if "bias" in self else y


class _ShardedLinear(_Sharded):
    def __init__(
        self, input_dims: int, output_dims: int, bias: bool = True, group: Group | None = None
    ) -> None:
        super().__init__()
        inputs, outputs = self._join(input_dims, output_dims, group)
        self.weight = uniform_for(input_dims, outputs, inputs)
        if bias:
            # A bias that the ranks share must start the same on each, whatever their seeds.
            self.bias = mx.zeros(outputs) if self._DIVIDES_INPUTS else uniform_for(inputs, outputs)

    @classmethod
    def from_linear(
        cls, linear_layer: Module, *, segments: Segments = 1, group: Group | None = None
    ) -> Module:
        """This rank's part of a `Linear`. `shard_linear` explains `segments`."""
        outputs, inputs = linear_layer.weight.shape
        return cls(inputs, outputs, "bias" in linear_layer, group)._take_from(
            linear_layer, segments
        )

    def __call__(self, x: mx.array) -> mx.array:
        if "bias" in self and not self._DIVIDES_INPUTS:
            # Half types are then rounded once, as in `Linear`.
            return mx.addmm(self["bias"], sum_gradients(self.group)(x), self.weight.T)
        return self._affine(x, lambda x: x @ self.weight.T)


class _ShardedQuantizedLinear(_Sharded, _Quantized):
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
        _Quantized.__init__(self, group_size, bits, mode)
        inputs, outputs = self._join(input_dims, output_dims, group)
        self._store(uniform_for(input_dims, outputs, inputs))
        if bias:
            self.bias = mx.zeros(outputs)
        self.freeze()

    @classmethod
    def from_quantized_linear(
        cls,
        quantized_linear_layer: QuantizedLinear,
        *,
        segments: Segments = 1,
        group: Group | None = None,
    ) -> Module:
        """This rank's part of a `QuantizedLinear`. `shard_linear` explains `segments`."""
        whole = quantized_linear_layer
        outputs, inputs = whole._dense_shape()
        if cls._DIVIDES_INPUTS and isinstance(segments, list):
            # The codes and the scales have fewer columns than there are inputs.
            segments = [cut / inputs for cut in _bounds(inputs, segments, "weight")[1:-1]]
            if any(round(cut * inputs) % whole.group_size for cut in segments):
                raise ValueError(f"segments must hold whole groups of {whole.group_size} inputs")
        layer = cls(inputs, outputs, "bias" in whole, **whole._format(), group=group)
        return layer._take_from(whole, segments)

    def _never_trained(self) -> Iterable[str]:
        return self._own_keys(None, False)

    def _extra_repr(self) -> str:
        return f"{super()._extra_repr()}, {self._format_repr()}"

    def __call__(self, x: mx.array) -> mx.array:
        return self._affine(x, self._times_weight)


class AllToShardedLinear(_ShardedLinear):
    """A `Linear` that takes all the inputs on each rank, and gives a share of the outputs."""

    _DIVIDES_INPUTS = False


class ShardedToAllLinear(_ShardedLinear):
    """A `Linear` that takes a share of the inputs on each rank, and gives all the outputs."""

    _DIVIDES_INPUTS = True


class QuantizedAllToShardedLinear(_ShardedQuantizedLinear):
    """An `AllToShardedLinear` with a quantized weight. It stays frozen."""

    _DIVIDES_INPUTS = False


class QuantizedShardedToAllLinear(_ShardedQuantizedLinear):
    """A `ShardedToAllLinear` with a quantized weight. It stays frozen."""

    _DIVIDES_INPUTS = True


def shard_linear(
    module: Module, sharding: str, *, segments: Segments = 1, group: Group | None = None
) -> Module:
    """This rank's part of a `Linear` or a `QuantizedLinear`, as a new layer that communicates.

    `sharding` is "all-to-sharded" or "sharded-to-all". The divided axis may be made of `segments`,
    each of which is divided apart: a number of equal ones, or the places between them, as indices
    or as fractions.
    """
    inputs = _divides_inputs(sharding)
    if isinstance(module, QuantizedLinear):
        quantized = QuantizedShardedToAllLinear if inputs else QuantizedAllToShardedLinear
        return quantized.from_quantized_linear(module, segments=segments, group=group)
    dense = ShardedToAllLinear if inputs else AllToShardedLinear
    return dense.from_linear(module, segments=segments, group=group)


def shard_inplace(
    module: Module,
    sharding: str | Callable[..., Any],
    *,
    segments: Segments = 1,
    group: Group | None = None,
) -> None:
    """Leaves `module` with this rank's share of each parameter. It does not make it communicate.

    `sharding` and `segments` are as for `shard_linear`. Or else `sharding(path, parameter)` gives
    the axis to divide, or the axis and its segments, or None for a parameter that stays whole.
    """
    among = group or mx.distributed.init()
    inputs = isinstance(sharding, str) and _divides_inputs(sharding)

    def own(path: str, parameter: mx.array) -> mx.array:
        if isinstance(sharding, str):
            axis, parts = _axis_of(path, parameter, inputs), segments
        else:
            choice = sharding(path, parameter)
            axis, parts = choice if isinstance(choice, tuple) else (choice, 1)
        return parameter if axis is None else _shard(path, parameter, axis, parts, among)

    module.update(tree_map_with_path(own, module.parameters()))


def _unwrapped_parameters(module: Module) -> dict[str, Any]:
    """Those that no `FullyShardedModule` inside `module` looks after."""
    if isinstance(module, FullyShardedModule):
        return {}
    return module.filter_and_map(
        lambda owner, key, value: (
            not isinstance(value, FullyShardedModule)
            and owner.valid_parameter_filter(owner, key, value)
        )
    )


class FullyShardedModule(Module):
    """Keeps on each rank only its share of the first axis of each of the module's parameters.

    A call gathers them, as `compute_dtype` if that is given. Each rank's gradients are its share
    of the mean over the ranks, so they need no `average_gradients`.
    """

    def __init__(
        self, module: Module, group: Group | None = None, compute_dtype: mx.Dtype | None = None
    ) -> None:
        super().__init__()
        self.group = group or mx.distributed.init()
        self.compute_dtype = compute_dtype
        self.module = module.update(tree_map_with_path(self._own, _unwrapped_parameters(module)))

    def _extra_repr(self) -> str:
        return f"num_sharded_params={len(tree_flatten(_unwrapped_parameters(self.module)))}"

    def _own(self, path: str, whole: mx.array) -> mx.array:
        return _shard(path, whole, 0, 1, self.group)

    def _gathered(self, shard: mx.array) -> mx.array:
        group, stored = self.group, shard.dtype
        used = self.compute_dtype or stored if mx.issubdtype(stored, mx.floating) else stored

        def mean_of_share(_: mx.array, cotangent: mx.array, __: mx.array) -> mx.array:
            return mx.distributed.sum_scatter(cotangent.astype(stored), group=group) / group.size()

        gather = mx.custom_function(
            lambda x: mx.distributed.all_gather(x.astype(used), group=group)
        )
        gather.vjp(mean_of_share)
        whole: mx.array = gather(shard)
        return whole

    def _call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        shards = _unwrapped_parameters(self.module)
        wholes = tree_map(self._gathered, shards)
        self.module.update(wholes)

        # A layer may replace a parameter as it runs, as `BatchNorm` does its statistics.
        def kept(path: str, now: mx.array, whole: mx.array, shard: mx.array) -> mx.array:
            return shard if now is whole else self._own(path, now).astype(shard.dtype)

        try:
            return method(*args, **kwargs)
        finally:
            now = _unwrapped_parameters(self.module)
            self.module.update(tree_map_with_path(kept, now, wholes, shards))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self.module, *args, **kwargs)

    def as_linear(self, x: mx.array, *args: Any, **kwargs: Any) -> Any:
        """The module's own `as_linear`, with its parameters gathered."""
        return self._call(self.module.as_linear, x, *args, **kwargs)


def fully_shard(
    module: Module, *, group: Group | None = None, compute_dtype: mx.Dtype | None = None
) -> Module:
    """`module` in a `FullyShardedModule`, or as it is if there is nothing to divide or to cast."""
    group = group or mx.distributed.init()
    if not tree_flatten(_unwrapped_parameters(module)) or (group.size() == 1 and not compute_dtype):
        return module
    return FullyShardedModule(module, group, compute_dtype)
