"""Tables of vectors."""

import wootz.core as mx
from wootz.nn.layers.base import Module
from wootz.nn.layers.quantized import QuantizedEmbedding


class Embedding(Module):
    """Looks up a vector of `dims` for each integer."""

    def __init__(self, num_embeddings: int, dims: int) -> None:
        super().__init__()
        self.weight = mx.random.normal((num_embeddings, dims), scale=max(dims, 1) ** -0.5)

    def _extra_repr(self) -> str:
        return "{}, {}".format(*self.weight.shape)

    def __call__(self, x: mx.array) -> mx.array:
        return self.weight[x]

    def as_linear(self, x: mx.array) -> mx.array:
        """The product of `x` with each vector, for an output layer that shares these weights."""
        return x @ self.weight.T

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> Module:
        """A `QuantizedEmbedding` with these weights."""
        if quantize_input:
            raise ValueError("Embedding: its inputs are indices, which cannot be quantized")
        return QuantizedEmbedding.from_embedding(self, group_size, bits, mode)
