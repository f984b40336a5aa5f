"""The transformer of Vaswani et al. (2017), on (batch, positions, features)."""

from collections.abc import Callable
from typing import Any, ClassVar

import wootz.core as mx
from wootz.nn import utils
from wootz.nn.layers.activations import relu
from wootz.nn.layers.base import Module
from wootz.nn.layers.dropout import Dropout
from wootz.nn.layers.linear import Linear
from wootz.nn.layers.normalization import LayerNorm

Activation = Callable[[mx.array], mx.array]
Mask = mx.array | str | None


class MultiHeadAttention(Module):
    """Projects queries, keys and values, attends in each head, and projects the result.

    A mask is "causal", or bools or terms that broadcast to (batch, heads, queries, keys).
    """

    def __init__(
        self,
        dims: int,
        num_heads: int,
        query_input_dims: int | None = None,
        key_input_dims: int | None = None,
        value_input_dims: int | None = None,
        value_dims: int | None = None,
        value_output_dims: int | None = None,
        bias: bool = False,
    ) -> None:
        super().__init__()
        key_input_dims, value_dims = key_input_dims or dims, value_dims or dims
        if num_heads < 1 or dims % num_heads or value_dims % num_heads:
            raise ValueError(
                f"MultiHeadAttention: {dims} key and {value_dims} value features do not divide "
                f"into {num_heads} heads"
            )
        self.num_heads = num_heads
        self.query_proj = Linear(query_input_dims or dims, dims, bias)
        self.key_proj = Linear(key_input_dims, dims, bias)
        self.value_proj = Linear(value_input_dims or key_input_dims, value_dims, bias)
        self.out_proj = Linear(value_dims, value_output_dims or dims, bias)

    def __call__(
        self, queries: mx.array, keys: mx.array, values: mx.array, mask: Mask = None
    ) -> mx.array:
        q, k, v = (
            mx.swapaxes(mx.unflatten(x, -1, (self.num_heads, -1)), 1, 2)
            for x in (self.query_proj(queries), self.key_proj(keys), self.value_proj(values))
        )
        if isinstance(mask, mx.array) and mask.dtype != mx.bool_:
            mask = mask.astype(q.dtype)
        heads = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask=mask)
        return self.out_proj(mx.flatten(mx.swapaxes(heads, 1, 2), -2))

    @staticmethod
    def create_additive_causal_mask(N: int, dtype: mx.Dtype = mx.float32) -> mx.array:
        """0 where a query may see a key, and the dtype's lowest number where the key is later."""
        return mx.triu(mx.full((N, N), mx.finfo(dtype).min, dtype), 1)


class _Layer(Module):
    """Attentions, named in `_attentions`, and then a perceptron, each on a residual branch."""

    _attentions: ClassVar[list[str]]

    def __init__(
        self,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
    ) -> None:
        super().__init__()
        for name in self._attentions:
            self[name] = MultiHeadAttention(dims, num_heads)
        for number in range(1, len(self._attentions) + 2):
            self[f"ln{number}"], self[f"dropout{number}"] = LayerNorm(dims), Dropout(dropout)
        self.linear1 = Linear(dims, mlp_dims or 4 * dims)
        self.linear2 = Linear(mlp_dims or 4 * dims, dims)
        self.activation, self.norm_first = activation, norm_first

    def _residual(self, x: mx.array, norm: Activation, branch: Activation) -> mx.array:
        return x + branch(norm(x)) if self.norm_first else norm(x + branch(x))

    def _perceptron(self, x: mx.array, norm: Activation, dropout: Activation) -> mx.array:
        return self._residual(
            x, norm, lambda y: self.linear2(dropout(self.activation(self.linear1(y))))
        )


class TransformerEncoderLayer(_Layer):
    """Self-attention and a perceptron. With `norm_first`, norms come before them and not after."""

    _attentions: ClassVar = ["attention"]

    def __call__(self, x: mx.array, mask: Mask) -> mx.array:
        x = self._residual(x, self.ln1, lambda y: self.dropout1(self.attention(y, y, y, mask)))
        return self._perceptron(x, self.ln2, self.dropout2)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output, and a perceptron."""

    _attentions: ClassVar = ["self_attention", "cross_attention"]

    def __call__(self, x: mx.array, memory: mx.array, x_mask: Mask, memory_mask: Mask) -> mx.array:
        x = self._residual(
            x, self.ln1, lambda y: self.dropout1(self.self_attention(y, y, y, x_mask))
        )
        x = self._residual(
            x,
            self.ln2,
            lambda y: self.dropout2(self.cross_attention(y, memory, memory, memory_mask)),
        )
        return self._perceptron(x, self.ln3, self.dropout3)


class _Stack(Module):
    _layer: ClassVar[type[_Layer]]

    def __init__(
        self,
        num_layers: int,
        dims: int,
        num_heads: int,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.layers = [
            self._layer(dims, num_heads, mlp_dims, dropout, activation, norm_first)
            for _ in range(num_layers)
        ]
        self.ln, self.checkpoint = LayerNorm(dims), checkpoint

    def _run(self, x: mx.array, *rest: Any) -> mx.array:
        for layer in self.layers:
            x = (utils.checkpoint(layer) if self.checkpoint else layer)(x, *rest)
        return self.ln(x)


class TransformerEncoder(_Stack):
    """Encoder layers and a last norm. With `checkpoint`, the gradient recomputes each layer."""

    _layer = TransformerEncoderLayer

    def __call__(self, x: mx.array, mask: Mask) -> mx.array:
        return self._run(x, mask)


class TransformerDecoder(_Stack):
    """Decoder layers and a last norm. With `checkpoint`, the gradient recomputes each layer."""

    _layer = TransformerDecoderLayer

    def __call__(self, x: mx.array, memory: mx.array, x_mask: Mask, memory_mask: Mask) -> mx.array:
        return self._run(x, memory, x_mask, memory_mask)


class Transformer(Module):
    """An encoder, and a decoder that attends to its output."""

    def __init__(
        self,
        dims: int = 512,
        num_heads: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        mlp_dims: int | None = None,
        dropout: float = 0.0,
        activation: Activation = relu,
        custom_encoder: Callable[..., mx.array] | None = None,
        custom_decoder: Callable[..., mx.array] | None = None,
        norm_first: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        settings = dims, num_heads, mlp_dims, dropout, activation, norm_first, checkpoint
        if custom_encoder is None:
            custom_encoder = TransformerEncoder(num_encoder_layers, *settings)
        if custom_decoder is None:
            custom_decoder = TransformerDecoder(num_decoder_layers, *settings)
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def __call__(
        self, src: mx.array, tgt: mx.array, src_mask: Mask, tgt_mask: Mask, memory_mask: Mask
    ) -> mx.array:
        return self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)
