"""Layers that skip the blocks of their weights that a mask leaves out."""

import math

import wootz.core as mx
from wootz._precision import widened
from wootz.nn.layers._shared import linear_repr, uniform_for
from wootz.nn.layers.base import Module


def _block_counts(shape: tuple[int, ...], block_size: int) -> tuple[int, ...]:
    if block_size not in (32, 64, 128):
        raise ValueError(f"BlockSparseLinear: block_size must be 32, 64 or 128, got {block_size}")
    return tuple(-(-length // block_size) for length in shape)


def _best(scores: mx.array, density: float) -> mx.array:
    """Where the highest `density` of the scores are."""
    if not 0 < density <= 1:
        raise ValueError(f"BlockSparseLinear: density must be above 0 and at most 1, got {density}")
    ranks = mx.argsort(mx.argsort(-mx.flatten(scores)))
    return mx.reshape(ranks < max(round(density * scores.size), 1), scores.shape)


class BlockSparseLinear(Module):
    """A `Linear` whose product, and whose gradients, skip all but `density` of its blocks.

    `weight` has the shape of a dense one. `mask` is a frozen parameter with one bool for each of
    its blocks. A new layer keeps random blocks, spread evenly over the outputs; `from_linear` keeps
    the largest blocks of a trained layer.
    """

    def __init__(
        self,
        input_dims: int,
        output_dims: int,
        bias: bool = True,
        block_size: int = 64,
        density: float = 0.5,
    ) -> None:
        super().__init__()
        self.block_size = block_size
        fan_in = math.ceil(input_dims * density)
        # Ranks within a row rise by whole numbers, so every row gets a block before any gets two.
        noise = mx.random.uniform(shape=_block_counts((output_dims, input_dims), block_size))
        mask = _best(mx.argsort(noise) + noise, density)
        self._keep(uniform_for(fan_in, output_dims, input_dims), mask)
        if bias:
            self.bias = uniform_for(fan_in, output_dims)

    @classmethod
    def from_linear(
        cls, linear_layer: Module, block_size: int = 64, density: float = 0.5
    ) -> "BlockSparseLinear":
        """Prunes a layer to the blocks with the largest sums of squares."""
        weight: mx.array = linear_layer.weight
        (outputs, inputs), (rows, columns) = weight.shape, _block_counts(weight.shape, block_size)
        padded = mx.pad(widened(weight), [(0, -outputs % block_size), (0, -inputs % block_size)])
        blocks = mx.reshape(padded, (rows, block_size, columns, block_size))
        layer = cls(inputs, outputs, False, block_size, density)
        layer._keep(weight, _best(mx.sum(blocks * blocks, (1, 3)), density))
        if "bias" in linear_layer:
            layer.bias = linear_layer.bias
        return layer

    def _keep(self, weight: mx.array, mask: mx.array) -> None:
        """The other blocks become zeros, so that the weight serves a dense layer as it is."""
        spread = mx.repeat(mx.repeat(mask, self.block_size, 0), self.block_size, 1)
        self.weight = mx.where(spread[: weight.shape[0], : weight.shape[1]], weight, 0)
        self.mask = mask
        self.freeze(keys="mask")

    def _never_trained(self) -> list[str]:
        return ["mask"]

    def _extra_repr(self) -> str:
        return f"{linear_repr(self, *self.weight.shape)}, block_size={self.block_size}"

    def __call__(self, x: mx.array) -> mx.array:
        # As one matrix, so that the weight's gradient is one product and not a sum of many.
        rows = mx.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        y = mx.block_masked_mm(rows, self.weight.T, self.block_size, mask_rhs=self.mask.T)
        y = y + self.bias if "bias" in self else y
        return mx.reshape(y, (*x.shape[:-1], y.shape[-1]))
